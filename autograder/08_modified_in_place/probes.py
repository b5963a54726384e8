"""Runs the learner's functions forward and backward, and records values and gradients, or autograd's error."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gradclinic.checking.probing import Mistake, Record, gradients_of, leaf, leaves_of, loaded, run_test

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "ReLU": partial(nn.ReLU, inplace=True),
    "Tanh": nn.Tanh,
    "Mish": nn.Mish,
}
REFUSALS = {"modified by an inplace operation": "overwritten", "Inference tensors cannot be saved": "inference"}


def _tensor(result: Any) -> Tensor:
    if not isinstance(result, Tensor):
        raise Mistake("not-a-tensor", f"The result should be one tensor, but it is a `{type(result).__name__}`.")
    return result


def _both_passes(forward: Callable[[], Any], upstream: Tensor, leaves: dict[str, Tensor]) -> Record:
    try:
        result = _tensor(forward())
        if result.shape != upstream.shape:
            raise Mistake(
                "wrong-shape", f"The result has the shape {tuple(result.shape)}, not {tuple(upstream.shape)}."
            )
        loss = (result * upstream).sum()
        return {"refused": "", "value": result, "gradients": gradients_of(loss, leaves)}
    except RuntimeError as error:
        for text, refusal in REFUSALS.items():
            if text in str(error):
                return {"refused": refusal}
        raise


def residual(answer: Any, case: Record, device: torch.device) -> Record:
    width = case["x"].shape[1]
    linear = loaded(nn.Linear(width, width), case["weights"], device)
    branch = nn.Sequential(linear, ACTIVATIONS[case["activation"]]())
    source = leaf(case["x"], device)
    x = source.clone()  # not a leaf, as in the middle of a network
    leaves = {"x": source, **dict(linear.named_parameters())}
    return _both_passes(lambda: answer(branch, x), case["upstream"].to(device), leaves) | {"x": x}


def water_levels(answer: Any, case: Record, device: torch.device) -> Record:
    leaves = leaves_of(case, device, "keep", "rain")
    rain = leaves["rain"].clone()
    return _both_passes(lambda: answer(leaves["keep"], rain), case["upstream"].to(device), leaves) | {"rain": rain}


def faded(answer: Any, case: Record, device: torch.device) -> Record:
    windows: dict[int, Tensor] = {}
    calls = []
    for call in case["calls"]:
        clip = leaf(call["clip"], device)
        if call["training"]:
            given = clip.clone()
            outcome = _both_passes(partial(answer, given, windows), call["upstream"].to(device), {"clip": clip})
        else:
            with torch.inference_mode():
                given = clip.clone()
                outcome = {"refused": "", "value": _tensor(answer(given, windows))}
        calls.append(outcome | {"clip": given})
    return {"calls": calls, "gradients": calls[-1].get("gradients", {})}


def test_writes_nothing(answer: Any, case: Record, device: torch.device) -> Record:
    def add(out: Tensor, x: Tensor) -> Tensor:
        target, other = (out, x) if case["target"] == "out" else (x, out)
        if case["how"] == "in place":
            return target.add_(other)
        if case["how"] == "on a clone":
            return target.clone().add_(other)
        total = target + other
        if case["how"] == "through .data":
            target.data.add_(other.detach())
        if case["how"] == "down through .data":
            target.data.sub_(other.detach())
        if case["how"] == "same numbers":
            target.mul_(1.0)
        return total

    out, x = (leaf(case[name], device).clone() for name in ("out", "x"))
    for _ in range(case["earlier_writes"]):
        out.mul_(1.0)
        x.mul_(1.0)
    return run_test(answer, add, out, x)
