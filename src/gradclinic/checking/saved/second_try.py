"""Runs a notebook's cells one after another, and returns the verdicts that its answers get on the way."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gradclinic.checking.saved.answers import Submission
from gradclinic.checking.saved.judge import Judge
from gradclinic.checking.saved.running_order import Step, running_orders
from gradclinic.checking.saved.session import NoReply, Session, Trouble
from gradclinic.checking.verdict import Verdict
from gradclinic.common.notebook import answer_to

SECOND_TRY_LIMITS = 30  # how many time limits a whole notebook may take
MAX_CHECKED = 20  # different things that one cell passes to `check`
ANY_NAME = re.compile(r"%run\b|import\s*\*")


@dataclass(frozen=True)
class Surroundings:
    """The files and folders that the notebook finds around it in the second try."""

    files: dict[str, str] = field(default_factory=dict)  # in base64, by path
    folder: str = "."  # the notebook's
    private: tuple[str, ...] = ()  # the course's folders, which no answer needs


class SecondTry:
    """One run of the cells. An answer is judged at each of its checks, before it is replaced, and at the end."""

    def __init__(self, judge: Judge, session: Session, surroundings: Surroundings) -> None:
        self.verdicts: dict[str, list[Verdict]] = {}
        self.checked: dict[str, Verdict] = {}  # at its last check
        # A failed `%run` or `import *` between an answer and its check may have held a newer version.
        self.could_replace: dict[str, list[Trouble]] = {}
        self._could_replace: dict[str, list[Trouble]] = {}
        self.troubles: list[Trouble] = []
        self.lost_a_process = self.gave_up = False
        self._judge, self._session, self._surroundings = judge, session, surroundings
        self._ran: list[str] = []
        self._since: dict[str, list[Step]] = {}  # what has run since each exercise was last judged

    def passed(self, name: str) -> Verdict | None:
        return next((verdict for verdict in self.verdicts.get(name, []) if verdict.state == "passed"), None)

    def run(self, steps: list[Step], names: Sequence[str]) -> None:
        session = self._session
        session.close()
        deadline, self._since = session.waited + SECOND_TRY_LIMITS * session.seconds, {name: [] for name in names}
        for action in _actions(steps, names):
            if all(map(self.passed, names)):
                break
            if session.waited > deadline:
                self.gave_up = True
                break
            if isinstance(action, Step):
                self._take(action)
            else:
                self._observe(*action)

    def _take(self, step: Step) -> None:
        try:
            self._resume()
            troubles = self._session.run([step.source], step.cell)
        except NoReply as silence:
            self.lost_a_process = True
            self.troubles.append(Trouble(step.cell, silence.args[1]))
        else:
            self._ran.append(step.source)
            self.troubles += troubles
            for name, since in self._since.items():
                since.append(step)
                earlier = [] if answer_to(name) in step.binds else self._could_replace.get(name, [])
                after = re.split(rf"\b(?:def|class)\s+{answer_to(name)}\b", step.source)[-1]
                self._could_replace[name] = earlier + [t for t in troubles if "*" in t.unset and ANY_NAME.search(after)]

    def _observe(self, name: str, at_check: bool) -> None:
        earlier, since = self.verdicts.setdefault(name, []), self._since[name]
        slow = bool(earlier) and earlier[-1].mistake == "too-slow"
        idle = all(step.is_inert and answer_to(name) not in step.binds for step in since)
        if self.passed(name) or (slow and idle):
            return
        since.clear()
        if at_check or name not in self.checked:
            self.could_replace[name] = self._could_replace.get(name, [])
        for checked in (False, *[True] * MAX_CHECKED):
            try:
                self._resume()
                verdict = self._judge.verdict(self._session, name, checked)
            except NoReply as silence:
                verdict = self._judge.failure(name, *silence.args)
            earlier += [verdict] if verdict else []
            if verdict and at_check:
                self.checked[name] = verdict
            if self.passed(name) or (checked and not verdict) or not self._session.is_open:
                break

    def _resume(self) -> None:
        """Starts a new process if the old one has ended, and runs the earlier cells again in it."""
        session, judge, beside = self._session, self._judge, self._surroundings
        if not session.is_open:
            session.begin(judge.probes, judge.seed, beside.files, beside.folder)
            session.run(self._ran)


def _actions(steps: list[Step], names: Sequence[str]) -> Iterator[Step | tuple[str, bool]]:
    for step in steps:
        yield from ((name, False) for name in names if answer_to(name) in step.binds)
        if step.source.strip():
            yield step
        yield from ((name, True) for name in names if answer_to(name) in step.checks)
    yield from ((name, False) for name in names)


def second_tries(
    submission: Submission, names: list[str], judge: Judge, session: Session, surroundings: Surroundings
) -> list[SecondTry]:
    tries: list[SecondTry] = []
    for steps in running_orders(submission, [answer_to(name) for name in names]):
        if left := [name for name in names if not any(earlier.passed(name) for earlier in tries)]:
            tries.append(SecondTry(judge, session, surroundings))
            tries[-1].run(steps, left)
    return tries
