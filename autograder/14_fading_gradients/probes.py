"""Runs the learner's activation, scaled step and test, and records values, slopes and the update applied.

Half precision comes from explicit casts, not from autocast, so that it acts alike on every device.
"""

from typing import Any

import torch
from torch import Tensor, nn

from gradclinic.checking.probing import Mistake, Record, gradients_of, leaf, run_test


def to_millimetres(answer: Any, case: Record, device: torch.device) -> Record:
    def forecast(raw: Tensor) -> Tensor:
        result = answer(raw.clone())
        if not isinstance(result, Tensor) or result.shape != raw.shape:
            raise Mistake("wrong-shape", "The result should be a tensor of the same shape as `raw`.")
        return result

    raw = leaf(case["raw"], device)
    return {
        "gradients": gradients_of(forecast(raw).sum(), {"raw": raw}),
        "below": forecast(raw.detach() - case["nudge"]),
        "above": forecast(raw.detach() + case["nudge"]),
        "extremes": forecast(case["extremes"].to(device)),
    }


def scaled_step(answer: Any, case: Record, device: torch.device) -> Record:
    inputs, signs = case["inputs"].to(device), case["signs"].to(device)
    weights = {name: leaf(torch.zeros(inputs.shape[1], signs.shape[1]), device) for name in case["sizes"]}
    loss = sum(
        size * ((inputs.half() @ weights[name].half()).float() * signs).sum() for name, size in case["sizes"].items()
    )
    for weight in weights.values():
        weight.grad = torch.full_like(weight, case["unit"])  # left over from an earlier step
    # At this rate a weight ends at minus the gradient that was applied, in units of the loss's size.
    optimizer = torch.optim.SGD(weights.values(), lr=1 / case["unit"])
    steps: list[None] = []
    optimizer.register_step_post_hook(lambda *_: steps.append(None))
    answer(loss, list(weights.values()), optimizer, case["scale"])
    return {"gradients": {name: -weight for name, weight in weights.items()}, "steps": len(steps)}


class TwoFactors(nn.Module):
    def __init__(self, case: Record) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.ones(2))
        self.down = nn.Parameter(case["down"])
        self.gain = nn.Parameter(torch.full((2,), case["gain"]).to(torch.bfloat16 if case["coarse"] else torch.float32))
        self.up = nn.Parameter(case["up"])
        self.activation = nn.ReLU() if case["relu"] else nn.Identity()

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.gain.float() * (self.activation(inputs @ self.down) @ self.up) + self.bias
        return outputs


def test_all_learn(answer: Any, case: Record, device: torch.device) -> Record:
    model, inputs = TwoFactors(case).to(device), case["inputs"].to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-4, weight_decay=0.5)

    def train_step() -> None:
        optimizer.zero_grad()
        (case["loss_weight"] * (model(inputs) + 3).square().mean()).backward()
        optimizer.step()

    return run_test(answer, model, train_step)
