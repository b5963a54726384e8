"""Runs the learner's training steps and test, and records the weights and gradients at each `step()`."""

from typing import Any

import torch
from torch import Tensor, nn

from gradclinic.checking.probing import Record, batches_on, before_update, copied_gradients, leaf, plain, run_test


class Line(nn.Module):
    """A linear layer made of operations that autocast leaves in float32. It notes how it is called."""

    def __init__(self, weights: dict[str, Tensor], device: torch.device) -> None:
        super().__init__()
        self.weight, self.bias = (nn.Parameter(weights[name].to(device).clone()) for name in ("weight", "bias"))
        self.autocast = False
        self.rows_held = self.most_rows_held = 0

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = (inputs.unsqueeze(-1) * self.weight).sum(dim=-2) + self.bias
        self.autocast = torch.is_autocast_enabled(inputs.device.type)
        if outputs.requires_grad:
            self.rows_held += len(inputs)
            self.most_rows_held = max(self.most_rows_held, self.rows_held)
            outputs.register_hook(self._release)
        return outputs

    def _release(self, gradient: Tensor) -> None:
        self.rows_held -= len(gradient)


def _watched(model: Line, steps: list[Record]) -> torch.optim.Optimizer:
    def note(_: Any) -> None:
        steps.append(plain({"weights": dict(model.named_parameters()), "gradients": copied_gradients(model)}))

    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
    optimizer.register_step_pre_hook(before_update(note))
    return optimizer


def _last(steps: list[Record]) -> Record:
    return {"steps": steps, "gradients": steps[-1]["gradients"] if steps else {}}


def train_step(answer: Any, case: Record, device: torch.device) -> Record:
    model = Line(case["weights"], device)
    steps: list[Record] = []
    optimizer = _watched(model, steps)
    losses = [answer(model, optimizer, batch, case["mixed"]) for batch in batches_on(case["batches"], device)]
    with torch.autocast(device.type, dtype=torch.bfloat16, enabled=case["mixed"]):
        asked = torch.is_autocast_enabled(device.type)  # a device without bfloat16 turns it off
    return {**_last(steps), "losses": losses, "precision_kept": model.autocast == asked}


def big_step(answer: Any, case: Record, device: torch.device) -> Record:
    model = Line(case["weights"], device)
    steps: list[Record] = []
    optimizer = _watched(model, steps)
    for pieces in case["calls"]:
        answer(model, optimizer, batches_on(pieces, device))
    return {**_last(steps), "most_rows_held": model.most_rows_held}


def calibrate(answer: Any, case: Record, device: torch.device) -> Record:
    model = Line(case["weights"], device)
    model.bias.requires_grad_(not case["frozen"])
    answer(model, batches_on(case["batches"], device))
    return {"weights": dict(model.named_parameters())}


def test_step(answer: Any, case: Record, device: torch.device) -> Record:
    weight = leaf(case["weight"], device)
    optimizer = torch.optim.SGD([weight], lr=0.1)
    calls: dict[str, Any] = {
        "clear": optimizer.zero_grad,
        "backward": lambda: (3 * weight).backward(),
        "half": lambda: (1.5 * weight).backward(),
        "step": optimizer.step,
    }

    def step(mixed: bool) -> None:
        with torch.enable_grad():
            for call in case["mixed" if mixed else "full"].split():
                calls[call]()

    return run_test(answer, step, weight)
