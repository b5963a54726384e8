"""Runs the learner's masked functions and test, and records the values and each entry's gradient."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gradclinic.checking.probing import Mistake, Record, gradients_of, leaf, run_test, value_and_gradients


def enclosed_share(answer: Any, case: Record, device: torch.device) -> Record:
    x = leaf(case["x"], device)
    share = answer(x)
    if not isinstance(share, Tensor) or share.shape != x.shape:
        raise Mistake("wrong-shape", f"The result should be a tensor with the shape of `x`, here {tuple(x.shape)}.")
    return {"value": share, "gradients": gradients_of((share * case["upstream"].to(device)).sum(), {"x": x})}


def masked_entropy(answer: Any, case: Record, device: torch.device) -> Record:
    logits = leaf(case["logits"], device)
    entropy = answer(logits.clone(), case["legal"].to(device))  # as a network's output, it is no leaf
    return value_and_gradients(entropy, {"logits": logits})


# Each takes the input and two seams, low < high.
PIECEWISE: dict[str, Callable[[Tensor, float, float], Tensor]] = {
    "guarded": lambda x, low, high: torch.where(x > low, torch.where(x > low, x - low + 1, 1.0).log(), x - low),
    "flat": lambda x, low, high: x.clamp(low, high),
    "steep": lambda x, low, high: torch.where(x > high, 1e6 * (x - high), 0.0),
    "below": lambda x, low, high: torch.where(x > low, (x - low + 1).sqrt(), 1.0),
    "above": lambda x, low, high: torch.where(x < high, (high - x + 1).sqrt(), 1.0),
    "first-seam": lambda x, low, high: torch.where(x > low, (x - low).abs().sqrt() ** 3, 0.0),
    "last-seam": lambda x, low, high: torch.where(x < high, (x - high).abs().sqrt() ** 3, 0.0),
    "infinite": lambda x, low, high: torch.where(x >= high, x - high, 0.0).sqrt(),
    "minus-infinite": lambda x, low, high: -torch.where(x >= high, x - high, 0.0).sqrt(),
    "overflow": lambda x, low, high: torch.where(x < high, x.exp(), 1.0),
    "overflow-below": lambda x, low, high: torch.where(x > low, (-x).exp(), 1.0),
    "between": lambda x, low, high: torch.where((x > low) & (x < high), 0.0, ((x - low) * (x - high) + 1.95).sqrt()),
}


def test_branches(answer: Any, case: Record, device: torch.device) -> Record:
    def f(x: Tensor) -> Tensor:
        return PIECEWISE[case["function"]](x.to(device), *case["seams"]).to(x.device)

    return run_test(answer, f, list(case["seams"]))
