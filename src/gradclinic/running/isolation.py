"""Runs someone's code from a known state, and puts the kernel's own state back afterwards."""

import random
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy.random  # now, and not in each of the grader's forks
import torch

from gradclinic.devices import CPU, Device

# Random generators are global, while widgets run in threads beside the notebook's cells.
_TURN = threading.RLock()


class Isolation:
    """Has its own random generators on one device. They continue from one `turn` to the next."""

    def __init__(self, seed: int, device: Device = CPU) -> None:
        self._seed, self._device = seed, device
        self._streams: list[tuple[Callable[[], Any], Callable[[Any], Any], Callable[[int], Any]]] = [
            (torch.get_rng_state, torch.set_rng_state, torch.default_generator.manual_seed),
            (numpy.random.get_state, numpy.random.set_state, numpy.random.seed),
            (random.getstate, random.setstate, random.seed),
        ]
        if device.is_gpu or torch.cuda.is_initialized():  # torch.manual_seed reseeds the GPU from anywhere
            gpu = torch.get_device_module(device.place.type if device.is_gpu else "cuda")
            self._streams.append((gpu.get_rng_state, gpu.set_rng_state, gpu.manual_seed))
        self._states: list[Any] = []

    @contextmanager
    def turn(self) -> Iterator[torch.device]:
        with _TURN, self._own_randomness(), _plain_torch(), warnings.catch_warnings(action="ignore"):  # noqa: SIM117
            with self._device.use() as place:
                yield place

    @contextmanager
    def _own_randomness(self) -> Iterator[None]:
        theirs = self._snapshot()
        if self._states:
            self._restore(self._states)
        else:
            for _, _, seed in self._streams:
                seed(self._seed)
        try:
            yield
        finally:
            self._states = self._snapshot()
            self._restore(theirs)

    def _snapshot(self) -> list[Any]:
        return [get() for get, _, _ in self._streams]

    def _restore(self, states: list[Any]) -> None:
        for (_, put, _), state in zip(self._streams, states, strict=True):
            put(state)


@contextmanager
def _plain_torch() -> Iterator[None]:
    dtype, threads = torch.get_default_dtype(), torch.get_num_threads()
    torch.set_default_dtype(torch.float32)
    _use_threads(1)  # on a busy machine, threads that wait for each other make small tensors 30 times slower
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_default_dtype(dtype)
        _use_threads(threads)


def _use_threads(count: int) -> None:
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)
