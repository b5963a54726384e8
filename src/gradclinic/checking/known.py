"""Collects the functions and classes of a lesson's answers.py into the list that `gradclinic verify` runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

A = TypeVar("A")


@dataclass(frozen=True)
class KnownAnswer:
    exercise: str
    answer: Any
    mistake: str | None  # the kind that the judge must name; None for a right answer


@dataclass
class KnownAnswers:
    entries: list[KnownAnswer] = field(default_factory=list)

    def right(self, exercise: str) -> Callable[[A], A]:
        return self._adder(exercise, None)

    def wrong(self, exercise: str, mistake: str) -> Callable[[A], A]:
        return self._adder(exercise, mistake)

    def _adder(self, exercise: str, mistake: str | None) -> Callable[[A], A]:
        def add(answer: A) -> A:
            self.entries.append(KnownAnswer(exercise, answer, mistake))
            return answer

        return add
