"""Runs a probe on the learner's answer on each device, and returns what it recorded. It sees no right answer."""

import io
import random
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from typing import Any

import torch

from gradclinic.checking.probing import Mistake, Probe, Record, plain
from gradclinic.devices import CPU, MACHINE_ERROR, MPS_LACKS, Device, second_device
from gradclinic.running.guard import guarded
from gradclinic.running.isolation import Isolation


@dataclass(frozen=True, eq=False)
class Observation:
    device: str
    records: list[Record]  # one for each case, up to the first on which the probe had to give up
    mistake: str | None = None  # why it gave up
    message: str = ""
    note: str = ""  # the device's


def observe(probe: Probe, answer: Any, cases: list[Record], seed: int, seconds: float) -> list[Observation]:
    on_cpu = observe_on(CPU, probe, answer, cases, seed, seconds)
    if on_cpu.mistake == "too-slow":
        return [on_cpu]
    for _ in range(2):  # after a device error, the GPU has recovered, or the simulated device takes over
        device = second_device()
        on_second = observe_on(device, probe, answer, cases, seed, seconds)
        if on_cpu.mistake or not MACHINE_ERROR.search(on_second.message):
            break
    return [on_cpu, replace(on_second, note=device.note)]


def observe_on(
    device: Device, probe: Probe, answer: Any, cases: list[Record], seed: int, seconds: float
) -> Observation:
    isolation = Isolation(seed + 1, device)  # not the stream that drew the cases
    records: list[Record] = [{} for _ in cases]
    order = list(range(len(cases)))
    random.Random(f"{seed} {device.name}").shuffle(order)  # so that counting calls is no answer
    failures: dict[int, Mistake] = {}
    for index in order:
        try:
            with isolation.turn() as place, redirect_stderr(io.StringIO()):
                records[index] = _run(probe, answer, cases[index], place, seconds)
        except Mistake as mistake:
            failures[index] = mistake
            if mistake.kind == "too-slow":
                return Observation(device.name, [], mistake.kind, str(mistake))
    if not failures:
        return Observation(device.name, records)
    first = min(failures)
    return Observation(device.name, records[:first], failures[first].kind, str(failures[first]))


def _run(probe: Probe, answer: Any, case: Record, place: torch.device, seconds: float) -> Record:
    with guarded(seconds) as ending:
        seen: Record = plain(probe(answer, plain(case), place))
        return seen
    if isinstance(ending.error, Mistake):
        raise ending.error
    if ending.was_stopped:
        raise Mistake("too-slow", ending.message)
    if place.type == "mps" and MPS_LACKS.search(str(ending.error)):
        raise Mistake("device-lacks", str(ending.error).partition(". ")[0])
    raise Mistake("crashed", f"Running your code raised {ending.message}")
