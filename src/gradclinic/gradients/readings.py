"""Takes a model's tensors, and returns the state of each one's gradient: flowing, zero, None and so on."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum

from torch import Tensor, nn


class Status(Enum):
    FLOWING = "flowing"
    ZERO = "zero"
    NONE = "None"
    NOT_FINITE = "NaN or inf"
    NOT_A_PARAMETER = "not a parameter"
    FROZEN = "frozen"


@dataclass(frozen=True)
class Reading:
    name: str
    status: Status
    norm: float = 0.0


def held_tensors(models: Mapping[str, nn.Module]) -> Iterator[tuple[str, Tensor]]:
    """Yields the parameters, and the plain attributes that require a gradient, and so may be meant as parameters."""
    for label, model in models.items():
        for path, module in model.named_modules(prefix=label if len(models) > 1 else ""):
            strays = [(k, v) for k, v in vars(module).items() if isinstance(v, Tensor) and v.requires_grad]
            for name, tensor in (*module.named_parameters(recurse=False), *strays):
                yield f"{path}.{name}".lstrip("."), tensor


def read_gradient(name: str, tensor: Tensor) -> Reading:
    if not isinstance(tensor, nn.Parameter):
        return Reading(name, Status.NOT_A_PARAMETER)
    if tensor.grad is None and not tensor.requires_grad:
        return Reading(name, Status.FROZEN)
    return classify(name, tensor.grad)


def classify(name: str, gradient: Tensor | None) -> Reading:
    if gradient is None:
        return Reading(name, Status.NONE)
    norm = float(gradient.detach().to_dense().cpu().double().norm())  # squares of tiny float32 values round to 0
    if not math.isfinite(norm):
        return Reading(name, Status.NOT_FINITE)
    return Reading(name, Status.FLOWING if norm else Status.ZERO, norm)
