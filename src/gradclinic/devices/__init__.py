"""Gives the devices that checks run on: the CPU, and CUDA or MPS when present, otherwise a simulated one."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace

import torch

from gradclinic.common.mode import SIMULATE
from gradclinic.devices.placement import PLACE
from gradclinic.devices.simulated import simulation

MPS_LACKS = re.compile(r"MPS.*(float64|not (currently )?(implemented|support))|not .*implemented for the MPS")
# Errors that a busy or failing machine raises in right code too.
MACHINE_ERROR = re.compile(
    r"CUDA (\w+ )?error|CUDA driver|CUDA out of memory|CU(BLAS|DNN|RAND|SOLVER|SPARSE)_STATUS|cudaGetDeviceCount|"
    r"AcceleratorError|HIP error|MPS backend out of memory|MemoryError|(?i:can(no|')t allocate memory)|bad_alloc|"
    r"can't start new thread|Resource temporarily unavailable|Too many open files in system"
)


@dataclass(frozen=True)
class Device:
    name: str
    place: torch.device
    note: str = field(default="", compare=False)  # why it stands in for a GPU that torch reports

    @property
    def is_gpu(self) -> bool:
        return self.place.type != "cpu"

    @contextmanager
    def use(self) -> Iterator[torch.device]:
        """Yields what to pass to `.to()`. The simulated device exists only inside this block."""
        with simulation() if self.place == PLACE else nullcontext():
            yield self.place


CPU = Device("cpu", torch.device("cpu"))
SIMULATED = Device("simulated", PLACE)


def reported_gpu() -> str:
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else ""


def second_device() -> Device:
    """Returns a GPU if it computes now, or else the simulated device. torch also reports GPUs that do not work."""
    if os.environ.get(SIMULATE) or not (kind := reported_gpu()):
        return SIMULATED
    place = torch.device(kind, 0)
    try:
        torch.ones(1, dtype=torch.float32, device=place).add(1).item()
    except Exception as error:  # torch raises several kinds
        cause = str(error).partition("\n")[0]
        return replace(SIMULATED, note=f"{place} does not work, so the simulated device is used: {cause}")
    return Device(str(place), place)
