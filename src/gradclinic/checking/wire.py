"""Turns records with tensors into JSON and back, to send them between processes. Decoding runs no code."""

import base64
import json
from typing import Any

import torch
from torch import Tensor

NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
DTYPES = {f"torch.{name}": getattr(torch, name) for name in NAMES.split()}


def encode(value: Any) -> bytes:
    return json.dumps(value, default=_from_tensor).encode()


def decode(data: bytes) -> Any:
    """Raises ValueError for anything that `encode` would not have written."""
    try:
        return json.loads(data, object_hook=_to_tensor)
    except (KeyError, TypeError, RuntimeError) as error:
        raise ValueError("not a record") from error


def _from_tensor(tensor: Tensor) -> dict[str, Any]:
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().to_dense().flatten())
    data = base64.b64encode(flat.view(torch.uint8).numpy().tobytes()).decode()
    return {"$tensor": data, "dtype": str(tensor.dtype), "shape": list(tensor.shape)}


def _to_tensor(value: dict[str, Any]) -> Any:
    if "$tensor" not in value:
        return value
    data, dtype = bytearray(base64.b64decode(value["$tensor"])), DTYPES[value["dtype"]]
    flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return flat.reshape(value["shape"]).clone()
