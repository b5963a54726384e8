"""The kinds of claim that every lesson makes. `lesson_NN.py` lists them in `CLAIMS`, and has a function for any other.
`FAULTY_LINE` is a part of the line that `diagnose` names in the learner's notebook.

Switches are lettered A, B, C in the panel's order. "- A BC" is three runs: with none on, with A, and with B and C.
`code` is an expression in the lesson's own names and `device`.
"""

import re
from contextlib import nullcontext
from dataclasses import dataclass, field
from statistics import mean

import pytest

from gradclinic import diagnose
from gradclinic.devices import CPU, second_device
from gradclinic.gradients.readings import Status

FLOWING, ZERO, NONE, NOT_FINITE = Status.FLOWING, Status.ZERO, Status.NONE, Status.NOT_FINITE


@dataclass
class Panel:
    """What the panel shows, on both devices. A field left at `...` is not compared."""

    switches: str
    gradients: Status | list[Status] = ...  # of all parameters whose names begin with `of`, or of each
    error: str = ""  # a part of it
    cut: str | None = ...
    printed: str = ""  # a pattern for its beginning
    of: str = ""

    def __call__(self, lesson):
        for on in self.switches.split():
            for device in (CPU, second_device()):
                outcome = lesson.outcome(on, device)
                where = f"{on} on {device.name}"
                assert self.error in outcome.error and bool(outcome.error) == bool(self.error), where
                assert re.match(self.printed, outcome.printed), where
                assert self.cut in (..., outcome.graph.cut and outcome.graph.cut.name), where
                found = [reading.status for reading in outcome.readings if reading.name.startswith(self.of)]
                if isinstance(self.gradients, Status):
                    assert set(found) == {self.gradients}, where
                else:
                    assert self.gradients in (..., found), where


@dataclass
class Diagnosis:
    """The one finding of `diagnose`, or that it has none."""

    switches: str
    code: str
    kind: str | None
    details: dict = field(default_factory=dict)  # other attributes of the finding
    steps: int = 3  # where `code` is a training
    raises: bool = False

    def __call__(self, lesson):
        wanted = {"kind": self.kind, "severity": "problem"} | self.details
        for on in self.switches.split():
            ending = pytest.raises(RuntimeError) if self.raises else nullcontext()
            with ending, diagnose(show=False) as report:
                lesson.run(self.code, self.steps, on)
            found = [{name: getattr(finding, name) for name in wanted} for finding in report.findings]
            assert found == ([wanted] if self.kind else []), on


@dataclass
class Training:
    """Where a curve ends: the mean of its `last` values lies between `low` and `high`."""

    switches: str
    code: str
    curve: str
    low: float = float("-inf")
    high: float = float("inf")
    last: int = 1
    steps: int | None = None  # by default, as many as the Train button takes

    def __call__(self, lesson):
        for on in self.switches.split():
            steps = lesson.run(self.code, self.steps, on)
            assert self.low < mean(step[self.curve] for step in steps[-self.last :]) < self.high, on
