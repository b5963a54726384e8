"""Runs a mystery case's `Trainer` from fixed weights, and records a digest of each update's gradients and changes."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from gradclinic.checking.probing import Mistake, Record, before_update


def Trainer(answer: Any, case: Record, device: torch.device) -> Record:  # a probe has its answer's name
    trainer = answer(device)
    weights = {name: _weight(trainer, name, start) for name, start in case["weights"].items()}
    for name, start in case["weights"].items():
        weights[name].data.copy_(start)
    seen: Record = {"second": str(device) != "cpu", "gradients": {}, "numbers": []}
    applied: dict[str, Tensor] = {}

    def before_step(optimizer: Any) -> None:
        own = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
        gradients = {name: w.grad.clone() if w.is_leaf and w.grad is not None else None for name, w in weights.items()}
        applied.update({name: g for name, g in gradients.items() if g is not None and id(weights[name]) in own})
        seen["gradients"] = seen["gradients"] or {name: g for name, g in gradients.items() if name.startswith("model.")}

    with register_optimizer_step_pre_hook(before_update(before_step)):
        for batch in case["batches"]:
            before = {name: weight.detach().clone() for name, weight in weights.items()}
            applied.clear()
            trainer.update(tuple(tensor.to(device) for tensor in batch))
            for name, weight in weights.items():
                gradient = applied.get(name, torch.zeros_like(before[name]))
                seen["numbers"].append([_digest(gradient), _digest(weight.detach() - before[name])])
    seen["numbers"] = torch.stack([torch.stack(pair) for pair in seen["numbers"]])
    return seen


def _weight(trainer: Any, name: str, like: Tensor) -> Tensor:
    """By its path, and not by `parameters()`, which a fault may have kept it out of."""
    found = trainer
    try:
        for part in name.split("."):
            found = found[int(part)] if part.isdecimal() else getattr(found, part)
    except (AttributeError, IndexError, KeyError, TypeError):
        found = None
    if not isinstance(found, Tensor) or found.shape != like.shape:
        message = f"The trainer has no `{name}` of shape {tuple(like.shape)}. Keep the layers' names and sizes."
        raise Mistake("renamed", message)
    return found


def _digest(tensor: Tensor) -> Tensor:
    """Its norm, and its products with four fixed vectors."""
    flat = tensor.detach().cpu().flatten().double()
    places = torch.arange(1, len(flat) + 1, dtype=torch.float64)
    vectors = torch.cos(torch.tensor([[0.7], [1.3], [2.1], [2.9]], dtype=torch.float64) * places**2)
    return torch.cat([flat.norm().unsqueeze(0), vectors @ flat]).float()
