"""Runs the tracer and the rules over a block of code, and ranks and merges their findings into its report."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from gradclinic.diagnosis.events import Events
from gradclinic.diagnosis.presentation import presentation
from gradclinic.diagnosis.record.run import Run
from gradclinic.diagnosis.report import Finding, Report, cause
from gradclinic.diagnosis.rule import Rule, finding
from gradclinic.diagnosis.rules import load_rules
from gradclinic.diagnosis.sites import NOWHERE
from gradclinic.diagnosis.trace.hooks import OPERATION, Enough, Hooks
from gradclinic.diagnosis.trace.tracer import Tracer

RULES, NOT_LOADED = load_rules()
UNCONFIRMED = "A part of the run was not recorded, so this may be wrong."


@contextmanager
def diagnose(steps: int | None = None, *, show: bool = True) -> Iterator[Report]:
    """Watches the training code in its block, and fills in the report when the block ends, also by an error.

    With `steps`, the block is left once an optimizer has taken that many. With `show=False`, nothing is displayed.
    """
    if steps is not None and steps < 1:
        raise ValueError(f"steps must be 1 or more, not {steps}")
    run, rules, broken = Run(), [], dict(NOT_LOADED)
    for rule in RULES:
        try:
            rules.append(rule(run))
        except Exception as error:
            broken[rule.title()] = cause(error)
    report, events = Report(run.tagger), Events(rules)
    try:
        with suppress(Enough), Hooks(Tracer(run, events, steps)).attached():
            yield report
        report.is_finished = True
    finally:
        report.findings = _conclude(run, rules, events, broken)
        report.backward_passes, report.steps = sum(loss.passes for loss in run.losses.values()), run.steps
        if show:
            presentation().display(report)


def _conclude(run: Run, rules: list[Rule], events: Events, broken: dict[str, str]) -> list[Finding]:
    """The likeliest cause first, one finding for each line, and then what was not checked."""
    ranked: list[tuple[int, Finding]] = []
    for rule in sorted(rules, key=lambda rule: rule.turn):
        try:
            if rule in events.failed:
                raise events.failed[rule]
            ranked += [(0, rule.from_mark(mark)) for mark in rule.crashes.values()]
            ranked += [(rule.rank, each) for each in rule.findings()]
        except Exception as error:
            broken[rule.title()] = cause(error)
    first_at: dict[object, Finding] = {}
    for _, each in sorted(ranked, key=lambda pair: (pair[1].severity != "problem", pair[0])):
        first_at.setdefault(each.site[:2] if each.site.file else id(each), each)
    found = list(first_at.values())
    if run.failures.keys() - {OPERATION}:  # rules also reason from what did not happen, which is now unknown
        found = [replace(each, severity="note", evidence=[*each.evidence, UNCONFIRMED]) for each in found]
    elif not run.losses and not any(rule.crashes for rule in rules):
        found.append(finding("no-backward", "note", NOWHERE, []))
    found += [finding("not-seen", "note", site, [], f"Not seen: {what}.") for what, site in run.unseen.items()]
    for what, why in (run.failures | broken).items():
        found.append(finding("not-checked", "note", NOWHERE, [], f"Not checked: {what}.", f"The error was {why}"))
    return found
