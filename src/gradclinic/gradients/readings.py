"""Takes a model's tensors, and returns the state of each one's gradient: flowing, zero, None and so on."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal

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
    history: Literal["", "never arrived", "arrived", "arrived as zero"] = ""  # if the backward passes were watched
    same_as: str = ""  # an earlier name of the same tensor


def held_tensors(models: Mapping[str, nn.Module]) -> Iterator[tuple[str, Tensor]]:
    """Yields the parameters, and the plain attributes that require a gradient, and so may be meant as parameters."""
    for label, model in models.items():
        for path, module in model.named_modules(prefix=label if len(models) > 1 else ""):
            strays = [(k, v) for k, v in vars(module).items() if isinstance(v, Tensor) and v.requires_grad]
            for name, tensor in (*module.named_parameters(recurse=False), *strays):
                yield f"{path}.{name}".lstrip("."), tensor


def read_gradients(held: Mapping[str, Tensor], arrived: Mapping[int, bool]) -> Iterator[Reading]:
    """`arrived` has the id of each leaf that backward gave a gradient, and whether the latest was zero."""
    first_names: dict[int, str] = {}
    for name, tensor in held.items():
        reading = replace(read_gradient(name, tensor), same_as=first_names.get(id(tensor), ""))
        first_names.setdefault(id(tensor), name)
        if id(tensor) in arrived:
            yield replace(reading, history="arrived as zero" if arrived[id(tensor)] else "arrived")
        else:
            yield replace(reading, history="never arrived")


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
