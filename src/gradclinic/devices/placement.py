"""Marks a tensor as being on the simulated device, and reads that mark. It is on the storage, so views share it."""

from typing import Any

import torch
from torch import Tensor

# To torch, "cpu:1" is a valid device that is not "cpu"; its kernels are the ordinary CPU ones.
PLACE = torch.device("cpu", 1)


def storage_of(tensor: Tensor) -> Any:
    try:
        return tensor.untyped_storage()
    except (NotImplementedError, RuntimeError):
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            return storage_of(torch._C._functorch.get_unwrapped(tensor))
        return storage_of(tensor._values() if tensor.is_sparse else tensor.values())


def is_placed(tensor: Tensor) -> bool:
    return hasattr(storage_of(tensor), "simulated")


def place(tensor: Tensor) -> Tensor:
    storage_of(tensor).simulated = True
    return tensor


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    found: list[Tensor] = []
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ():
        if isinstance(item, Tensor):  # this runs for every operation, so the usual case makes no call
            found.append(item)
        elif isinstance(item, (list, tuple, dict)):
            found += tensors_in(item)
    return found
