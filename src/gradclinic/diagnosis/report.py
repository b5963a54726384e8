"""Findings and their report: in words, as a dict for JSON, and as a status."""

import textwrap
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from torch import Tensor

from gradclinic.diagnosis.presentation import presentation
from gradclinic.diagnosis.record.tagger import Tagger
from gradclinic.diagnosis.sites import Site

Severity = Literal["problem", "note"]
Status = Literal["problems", "healthy", "incomplete"]
NAMED = 6


class Kind(NamedTuple):
    meaning: str
    repair: str


GAPS = {  # with one of these, a report is never healthy
    "no-backward": Kind("No backward pass ran, so nothing was checked", "Include at least one training step."),
    "not-seen": Kind(
        "A part of the program could not be watched",
        "Diagnose a run in one process and one thread, without `torch.compile`.",
    ),
    "not-checked": Kind(
        "`diagnose` itself failed, so something was not checked",
        "This is no fault of your program. Please report it, with the error and your version of torch.",
    ),
}
KINDS = dict(GAPS)  # each rule adds its own


def cause(error: Exception) -> str:
    return f"{type(error).__name__}: {error!s:.120}"


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: Severity
    site: Site
    parameters: list[str]
    evidence: list[str]
    before: tuple[Site, ...] = ()  # for a cut: the lines that computed the value,
    after: tuple[Site, ...] = ()  # and those that took it to the loss
    cut: object = field(default=None, repr=False)
    file: str = field(init=False)
    line: int = field(init=False)
    text: str = field(init=False)

    def __post_init__(self) -> None:
        for name, value in (("file", self.site.label), ("line", self.site.line), ("text", self.site.text)):
            object.__setattr__(self, name, value)  # now, for the file may be edited while the report is kept

    @property
    def message(self) -> str:
        return f"{KINDS[self.kind].meaning}."

    @property
    def repair(self) -> str:
        return KINDS[self.kind].repair

    @cached_property
    def lesson(self) -> str | None:
        return presentation().lesson_for(self.kind)

    @property
    def affected(self) -> str:
        more = len(self.parameters) - NAMED
        return ", ".join(self.parameters[:NAMED]) + f" and {more} more" * (more > 0)

    def to_dict(self) -> dict[str, Any]:
        names = ("kind", "severity", "file", "line", "text", "message", "parameters", "evidence", "repair", "lesson")
        return {name: getattr(self, name) for name in names}

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}: " if self.file else ""
        rows = {
            "Affects": self.affected,
            "Evidence": " ".join(self.evidence),
            "Repair": self.repair,
            "Lesson": self.lesson,
        }
        body = [
            textwrap.fill(text, 110, initial_indent=f"  {label + ':':10}", subsequent_indent=" " * 12)
            for label, text in rows.items()
            if text
        ]
        code = [f"    {self.text}"] if self.text else []
        return "\n".join([f"{place}{self.severity} [{self.kind}]", *code, f"  {self.message}", *body])


class Report:
    """What `diagnose` found. It is filled in when the `with` block ends."""

    def __init__(self, tagger: Tagger) -> None:
        self._tagger = tagger
        self.findings: list[Finding] = []  # the likeliest cause first
        self.backward_passes = self.steps = 0
        self.is_finished = False  # the program neither raised nor is still running

    @property
    def problems(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "problem"]

    def cut_behind(self, tensor: Tensor) -> Finding | None:
        """The gradient cut, among the problems, that this tensor's value came through."""
        trails = self._tagger.of(tensor).trails
        return next((problem for problem in self.problems if problem.cut in trails), None)

    @property
    def status(self) -> Status:
        if self.problems:
            return "problems"
        return "healthy" if self.is_finished and not any(f.kind in GAPS for f in self.findings) else "incomplete"

    def assert_healthy(self) -> None:
        """For tests. It also fails if there was nothing to check, or a part could not be seen."""
        __tracebackhide__ = True
        if self.status != "healthy":
            raise AssertionError(str(self))

    @property
    def summary(self) -> str:
        problems, notes = len(self.problems), len(self.findings) - len(self.problems)
        watched = (
            f"{_counted(self.backward_passes, 'backward pass', 'es')} and {_counted(self.steps, 'optimizer step')}"
        )
        also = f", {_counted(notes, 'note')}" if notes else ""
        if self.status == "incomplete":
            why = "not everything was seen" if self.is_finished else "the program did not run to its end"
            return f"No verdict: {why}. Watched {watched}."
        return f"{_counted(problems, 'problem') if problems else 'No problem found'}{also}, in {watched}."

    def to_dict(self) -> dict[str, Any]:
        findings = [finding.to_dict() for finding in self.findings]
        return {
            "findings": findings,
            "status": self.status,
            "backward_passes": self.backward_passes,
            "steps": self.steps,
        }

    def __repr__(self) -> str:
        return "\n\n".join([*map(str, self.findings), self.summary])

    def _repr_html_(self) -> str:
        return presentation().render(self)


def _counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count} {noun}{plural * (count != 1)}"
