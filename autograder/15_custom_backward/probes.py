"""Sends a chosen gradient into the learner's backward, and records the outputs and the gradients that come out."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function

from gradclinic.checking.probing import Gradients, Mistake, Record, leaf, leaves_of, run_test, vjp


def _pull_back(output: Any, leaves: dict[str, Tensor], incoming: Tensor) -> Gradients:
    if not isinstance(output, Tensor) or output.shape != incoming.shape:
        raise Mistake("value-changed", f"The result should still be a tensor of shape {tuple(incoming.shape)}.")
    return vjp(output, leaves, incoming)


def FrameLoss(answer: Any, case: Record, device: torch.device) -> Record:
    leaves, incoming = {"scores": leaf(case["scores"], device)}, case["incoming"].to(device).clone()
    losses = answer.apply(leaves["scores"], case["labels"].to(device))
    seen = {"value": losses, "gradients": _pull_back(losses, leaves, incoming), "incoming": incoming.clone()}
    try:
        return {**seen, "again": _pull_back(losses, leaves, case["incoming"].to(device).clone())}
    except RuntimeError as error:
        if "inplace operation" not in str(error):
            raise
        return {**seen, "again": {"scores": None}}


def Limiter(answer: Any, case: Record, device: torch.device) -> Record:
    leaves = leaves_of(case["inputs"], device)
    output = answer.apply(leaves["signal"], leaves["ceiling"])
    return {"value": output, "gradients": _pull_back(output, leaves, case["incoming"].to(device))}


class Mixer(nn.Module):
    def __init__(self, gain: Tensor) -> None:
        super().__init__()
        self.gain = nn.Parameter(gain.clone())


def fade(answer: Any, case: Record, device: torch.device) -> Record:
    mixer = Mixer(case["inputs"]["gain"].to(device))
    signal = leaf(case["inputs"]["signal"], device).requires_grad_(case["signal_learns"])
    leaves: dict[str, Tensor] = {"gain": mixer.gain, **({"signal": signal} if case["signal_learns"] else {})}
    output = answer(signal, mixer)
    gradients = _pull_back(output, leaves, case["incoming"].to(device))
    return {"value": output, "gradients": gradients, "wrote_grad": mixer.gain.grad is not None}


def test_backward(answer: Any, case: Record, device: torch.device) -> Record:
    place = torch.device("cpu") if device.type == "mps" else device  # MPS has no float64

    class Activation(Function):
        """Takes and returns CPU tensors, and computes on the device."""

        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Any:
            ctx.save_for_backward(x)
            return x + case["ripple"] * x.to(place).sin().to(x.device)

        @staticmethod
        def backward(ctx: Any, incoming: Tensor) -> Any:
            (x,) = ctx.saved_tensors
            slope = 1 + case["ripple"] * x.to(place).cos().to(x.device)
            if case["span"]:
                slope = torch.where((x > case["span"][0]) & (x < case["span"][1]), 2 * slope, slope)
            factors = {"used": incoming, "ignored": 1, "averaged": incoming.mean(), "clamped": incoming.clamp(-1, 1)}
            factors["halved"] = incoming / 2
            return slope * factors[case["incoming"]]

    return run_test(answer, Activation.apply)
