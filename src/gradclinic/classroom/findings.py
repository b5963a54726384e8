"""The results that a grading worker sends back. They are not in results.py, so that workers need no nbgrader."""

from dataclasses import dataclass, field
from typing import Any

from gradclinic.common.progress import State


@dataclass(frozen=True)
class ExerciseResult:
    name: str
    state: State
    message: str  # may quote the student's code and errors
    mistake: str | None = None  # the judge's stable name for the misconception
    devices: dict[str, bool] = field(default_factory=dict)


@dataclass(frozen=True)
class Findings:
    """One submission's results before they are stored, with the content of the graded notebook's cells."""

    attention: str = ""
    repairs: list[str] = field(default_factory=list)
    exercises: list[ExerciseResult] = field(default_factory=list)
    doubted: list[str] = field(default_factory=list)  # failed exercises and blank answers that are left to the marker
    sources: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    unsure: frozenset[str] = frozenset()  # exercises that must be run again, alone, before anything is recorded


class GraderFault(Exception):
    """A failure that the student did not cause. It is not stored, so the next run tries again."""
