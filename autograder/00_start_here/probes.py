"""Runs the learner's loss, and records the gradient of its weight."""

from typing import Any

import torch

from gradclinic.checking.probing import Record, gradients_of, leaf


def penalized_loss(answer: Any, case: Record, device: torch.device) -> Record:
    weight = leaf(case["weight"], device)
    loss = answer(weight, case["x"].to(device), case["y"].to(device), case["strength"])
    return {"gradients": gradients_of(loss, {"weight": weight})}
