"""Shows a report of `diagnose`, and finds the lesson for a kind of finding. `diagnosis.presentation` loads this."""

from gradclinic.common import mode
from gradclinic.common.display import in_notebook, show
from gradclinic.content import lessons_by_kind
from gradclinic.diagnosis.report import Report


def lesson_for(kind: str) -> str | None:
    lesson = lessons_by_kind().get(kind)
    return lesson.name if lesson else None


def display(report: Report) -> None:
    if not mode.grading():
        show({"text/plain": repr(report)} | ({"text/html": render(report)} if in_notebook() else {}))


def render(report: Report) -> str:
    from gradclinic.common import templates  # here, so that a report in a terminal does not load Jinja2

    return templates.render("widgets/report_view", report=report)
