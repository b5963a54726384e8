"""Takes a failed answer, runs `diagnose` on it, and returns a sentence that names the faulty line."""

import inspect
from typing import Any

from gradclinic.checking.catalog import find_exercise, find_probe, split_id
from gradclinic.checking.observing import observe_on
from gradclinic.checking.verdict import SECONDS, Verdict, draw_cases
from gradclinic.devices import CPU, second_device
from gradclinic.diagnosis import diagnose

MAX_STEPS = 20


def point_at_fault(verdict: Verdict, answer: Any, seed: int) -> str:
    """Runs the probe again on the device where the answer failed. Returns "" if no line of the answer is blamed."""
    lesson, name = split_id(verdict.exercise)
    if verdict.mistake == "too-slow" or name.startswith("test_"):  # a test is given faulty code on purpose
        return ""
    device = second_device() if verdict.devices.get(CPU.name) else CPU
    probe, reports = find_probe(lesson, name), []

    def watched(*arguments: Any) -> dict[str, Any]:
        with diagnose(MAX_STEPS, show=False) as report:
            reports.append(report)
            probe(*arguments)
        return {}

    observe_on(device, watched, answer, draw_cases(find_exercise(lesson, name), seed)[:1], seed, SECONDS)
    own = _lines_of(answer)
    blamed = [problem for report in reports for problem in report.problems if problem.site[:2] in own]
    return f"`diagnose` points at line {blamed[0].line}: `{blamed[0].text}`" if blamed else ""


def _lines_of(answer: Any) -> set[tuple[str, int | None]]:
    members = vars(answer).values() if inspect.isclass(answer) else [answer]
    codes = [member.__code__ for member in members if inspect.isfunction(member)]
    return {(code.co_filename, line) for code in codes for _, _, line in code.co_lines()}
