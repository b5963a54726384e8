"""Runs the learner's set-up, model and test, and records the parameters, their gradients and what a step moves."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from gradclinic.checking.probing import Mistake, Record, copied_gradients, gradients_of, loaded, run_test


class Reader(nn.Module):
    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary, width)
        self.score = nn.Linear(width, 1)

    def grow(self, extra: int) -> None:
        old = self.words.weight.detach()
        new = torch.randn(extra, old.shape[1], device=old.device)
        bigger = nn.Embedding.from_pretrained(torch.cat([old, new]), freeze=False)
        self.words = bigger

    def forward(self, reviews: Tensor) -> Tensor:
        guesses: Tensor = self.score(self.words(reviews).sum(dim=1))
        return guesses.squeeze(1)


def set_up_with_decay(answer: Any, case: Record, device: torch.device) -> Record:
    model = loaded(Reader(*case["weights"]["words.weight"].shape), case["weights"], device)
    optimizer = answer(model, case["extra"])
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise Mistake("not-an-optimizer", f"Your function should return an optimizer, not `{optimizer!r:.60}`.")
    before = {name: tensor.detach().clone() for name, tensor in model.named_parameters()}
    reviews = case["reviews"].clamp(max=len(model.words.weight) - 1)  # the judge reports a table that is too short
    gradients_of(nn.functional.mse_loss(model(reviews.to(device)), case["ratings"].to(device)), model)
    gradients = copied_gradients(model)
    optimizer.step()
    moved = {name: tensor - before[name] for name, tensor in model.named_parameters()}
    optimizer.step()  # momentum shows only from the second step on
    moved_twice = {name: tensor - before[name] for name, tensor in model.named_parameters()}
    return {"before": before, "gradients": gradients, "moved": moved, "moved_twice": moved_twice}


def Forecaster(answer: Any, case: Record, device: torch.device) -> Record:
    """No two parameters have the same number of entries, so that is how they are recognized, whatever their names."""
    model = answer(case["usual"].clone())
    names = {values.numel(): name for name, values in case["weights"].items()}
    listed = list(model.parameters())
    trainable = [tensor for tensor in listed if tensor.requires_grad]
    seen: Record = {"trainable": [tensor.detach().flatten().clone() for tensor in trainable]}
    if sorted(tensor.numel() for tensor in trainable) != sorted(names):
        return seen
    with torch.no_grad():
        for tensor in trainable:
            tensor.copy_(case["weights"][names[tensor.numel()]].reshape(tensor.shape))
    model.to(device)
    leaves = {names[tensor.numel()]: tensor for tensor in model.parameters() if tensor.requires_grad}
    forecasts = {topic: model(case["readings"].to(device), topic) for topic in ("wind", "rain")}
    gradients = gradients_of(sum(forecast.square().sum() for forecast in forecasts.values()), leaves)
    shaped = {name: g if g is None else g.reshape(case["weights"][name].shape) for name, g in gradients.items()}
    return {**seen, "forecasts": forecasts, "gradients": shaped}


def test_wiring(answer: Any, case: Record, device: torch.device) -> Record:
    twist = case["twist"]
    first, last = nn.Linear(3, 3).to(device), nn.Linear(3, 1).to(device)
    model = nn.ModuleDict({"first": first, "last": last})
    if twist == "in-a-list":
        del model["first"]
        vars(model)["hidden"] = [first]
    if twist in ("never-called", "removed", "fell-idle", "spare-and-left-out"):
        model["spare"] = nn.Linear(3, 3).to(device)
    if twist in ("frozen-and-held", "frozen-and-left-out"):
        first.requires_grad_(False)
    if twist == "zero-gradient":
        nn.init.zeros_(last.weight)

    given: list[Tensor] = list(
        last.parameters() if twist in ("left-out", "frozen-and-left-out") else model.parameters()
    )
    scale = torch.ones(3, device=device, requires_grad=twist in ("outside-and-held", "plain-leaf"))
    if twist == "outside-and-held":
        given.append(scale)
    if twist == "spare-and-left-out":
        given = [*first.parameters(), *last.parameters()]
    groups = [given[2:], given[:2]] if twist == "two-groups" else [given]
    optimizer = torch.optim.SGD([{"params": group} for group in groups], lr=0.1)
    if twist == "replaced":
        model["first"] = first = deepcopy(first)
    if twist == "removed":
        del model["spare"]
    if twist == "fell-idle":
        model["spare"](case["inputs"].to(device)).sum().backward()

    hidden = scale * first(case["inputs"].to(device)).tanh()
    if twist == "made-in-forward":
        hidden = hidden * nn.Parameter(torch.ones(3, device=device))
    return run_test(answer, model, optimizer, (last(hidden) - 2).square().mean())
