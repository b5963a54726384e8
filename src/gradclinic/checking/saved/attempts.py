"""Takes a notebook, and returns each exercise's outcome: from a quick first try, or else from running all cells."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from gradclinic.checking.saved.answers import Answer, Submission
from gradclinic.checking.saved.causes import UNDEFINED, Missing, needs_retry
from gradclinic.checking.saved.judge import Judge
from gradclinic.checking.saved.running_order import could_differ
from gradclinic.checking.saved.second_try import SecondTry, Surroundings, second_tries
from gradclinic.checking.saved.session import NoReply, Session
from gradclinic.checking.verdict import Verdict
from gradclinic.common.notebook import answer_to
from gradclinic.devices import MACHINE_ERROR

NOT_JUDGED = ("crashed", "not-runnable")
SYNTAX_ERROR = re.compile("(Syntax|Indentation|Tab)Error")


@dataclass(frozen=True)
class Outcome:
    answer: Answer
    verdict: Verdict
    doubt: str = ""  # what the answer lacked here, and may have had in the student's kernel
    retry: bool = False  # a busy or failing machine could have caused this


def attempt_all(
    submission: Submission,
    judge: Judge,
    session: Session,
    surroundings: Callable[[], Surroundings] = Surroundings,
    warn: Callable[[str], None] = lambda _: None,
    apart: bool = False,
    starters: dict[tuple[str, ...], Verdict] | None = None,
    only: list[str] | None = None,
) -> dict[str, Outcome]:
    """Returns the outcome of each exercise, or of `only` some. `warn` is told of each failed cell.

    With `apart`, no two answers share a process. `starters` keeps the verdicts on untouched answers, which are
    the same in every notebook.
    """
    outcomes: dict[str, Outcome] = {}
    try:
        for name in submission.release.exercises() if only is None else only:
            for index, answer in enumerate(submission.versions(answer_to(name))):
                if apart:
                    session.close()
                if answer.untouched and starters is not None:
                    verdict = _starter(answer, name, judge, session, starters)
                else:
                    verdict = first_try(answer, name, judge, session)
                retry = needs_retry(verdict) or (index > 0 and verdict.state != "passed" and outcomes[name].retry)
                best = Outcome(answer, verdict) if index == 0 or verdict.state == "passed" else outcomes[name]
                outcomes[name] = replace(best, retry=retry)
                if verdict.state == "passed":
                    break
        failed = [name for name, outcome in outcomes.items() if outcome.verdict.state != "passed"]
        if failed and not could_differ(submission):  # an error may still come from something that is missing here
            failed = [name for name in failed if _raised(outcomes[name])]
        if failed:
            beside = surroundings()
            tries = second_tries(submission, failed, judge, session, beside)
            for name in failed:
                outcomes[name] = _decide(name, outcomes[name], tries, submission, beside)
            for trouble in tries[0].troubles:
                warn(f"cell {trouble.cell}: {trouble.message}")
    finally:
        session.close()
    return outcomes


def first_try(answer: Answer, name: str, judge: Judge, session: Session) -> Verdict:
    if answer.trouble:
        return judge.failure(name, "not-runnable", answer.trouble)
    shared = session.is_open
    session.begin(judge.probes, judge.seed)
    try:
        troubles = session.run(answer.sources)
        last = troubles[-1].message if troubles else "nothing, but left it undefined"
        verdict = judge.verdict(session, name) or judge.failure(name, "crashed", f"Defining `{name}` raised {last}")
    except NoReply as silence:
        verdict = judge.failure(name, *silence.args)
    if needs_retry(verdict):
        session.close()
    elif shared and verdict.state != "passed" and not answer.untouched:  # an earlier answer may have left something
        session.close()
        return first_try(answer, name, judge, session)
    return verdict


def _starter(
    answer: Answer, name: str, judge: Judge, session: Session, known: dict[tuple[str, ...], Verdict]
) -> Verdict:
    if (key := (name, *answer.sources)) in known:
        return known[key]
    session.close()  # so that no student's code has a part in it
    verdict = first_try(answer, name, judge, session)
    if not needs_retry(verdict):
        known[key] = verdict
    return verdict


def _raised(outcome: Outcome) -> bool:
    return outcome.verdict.mistake == "crashed" and bool(outcome.verdict.devices or not outcome.retry)


def _decide(
    name: str, first: Outcome, tries: list[SecondTry], submission: Submission, surroundings: Surroundings
) -> Outcome:
    if passed := next(filter(None, (second.passed(name) for second in tries)), None):
        repair = f"{name}: it passes when all cells are run in order. Only the submitted file shows them."
        return Outcome(
            replace(first.answer, untouched=False, trouble="", repairs=[repair]), passed, retry=bool(passed.note)
        )

    in_order, verdict, answer = tries[0], first.verdict, first.answer
    seen = in_order.checked.get(name) or next(reversed(in_order.verdicts.get(name, [])), None)
    versions = submission.count_versions(answer_to(name))
    is_broken = answer.trouble and any(SYNTAX_ERROR.match(trouble.message) for trouble in in_order.troubles)
    if seen and not is_broken and (verdict.mistake in NOT_JUDGED or (versions == 1 and seen.mistake not in NOT_JUDGED)):
        verdict, answer = seen, replace(answer, untouched=answer.untouched and seen.mistake == verdict.mistake)

    verdicts = [found for second in tries for found in second.verdicts.get(name, [])]
    troubles = [trouble for second in tries for trouble in second.troubles]
    missing, own = Missing(submission, surroundings, troubles), answer_to(name)
    causes = [missing.cause_of(found.message) for found in verdicts]
    causes += [missing.cause_of(trouble.message) for trouble in in_order.could_replace.get(name, [])]
    causes += [missing.change_of(answer.uses | ({own} if first.verdict.mistake in NOT_JUDGED else set()))]
    doubt = next(filter(None, causes), "" if verdicts else missing.name(own))
    if undefined := UNDEFINED.search(verdict.message):
        notes = [f"Cell {t.cell} should have set it. {t.message}" for t in in_order.troubles if undefined[1] in t.unset]
        verdict = replace(verdict, message="\n".join([verdict.message, *notes[-1:]]))
    if any(second.gave_up for second in tries):
        doubt = doubt or "the notebook takes too long to be run to its end"
    upset = any(second.lost_a_process for second in tries) or any(MACHINE_ERROR.search(t.message) for t in troubles)
    return Outcome(answer, verdict, doubt, first.retry or upset or any(map(needs_retry, verdicts)))
