"""A report of `diagnose` as HTML, and the lesson for each kind. `diagnosis.presentation` loads this."""

import html

from gradclinic.common import mode
from gradclinic.common.markup import BLUE, GREEN, GREY, ORANGE, RED, card, show, to_html
from gradclinic.content import lessons_by_kind
from gradclinic.diagnosis.report import Finding, Report
from gradclinic.diagnosis.sites import Site

COLOURS = {"problems": RED, "healthy": GREEN, "incomplete": ORANGE}


def lesson_for(kind: str) -> str | None:
    lesson = lessons_by_kind().get(kind)
    return lesson.name if lesson else None


def display(report: Report) -> None:
    if not mode.grading():
        show({"text/plain": repr(report), "text/html": render(report)})


def render(report: Report) -> str:
    return "".join([*map(_finding, report.findings), card(f"<b>{report.summary}</b>", COLOURS[report.status])])


def _finding(finding: Finding) -> str:
    place = f" &ensp; {to_html(finding.file)}, line {finding.line}" if finding.file else ""
    heading = f"<b>{'✘ Problem' if finding.severity == 'problem' else 'Note'}</b>{place}"
    heading += f'<span style="float:right">{finding.kind}</span>'
    picture = _graph(finding) if finding.cut is not None else finding.text and _box(finding.site, GREY, "solid")
    rows = {"Evidence": " ".join(finding.evidence), "Repair": finding.repair, "Lesson": finding.lesson}
    if finding.cut is None:
        rows = {"Affects": finding.affected, **rows}
    details = "".join(f"<div><b>{label}.</b> {to_html(text)}</div>" for label, text in rows.items() if text)
    body = f"<div>{heading}</div><div>{to_html(finding.message)}</div>{picture}{details}"
    return card(body, RED if finding.severity == "problem" else GREY)


def _graph(finding: Finding) -> str:
    """From the parameters down to the loss, one box for each line that the value went through."""
    arrow = '<div style="margin-left:2.2em;line-height:1.1">↓</div>'
    scissors = f'<b style="color:{RED}">✂ gradient cut</b> &ensp; '
    boxes = [
        _frame(to_html(finding.affected), GREY, "solid"),
        *(_box(site, BLUE, "solid") for site in finding.before),
        _box(finding.site, RED, "dashed", scissors),
        *(_box(site, GREY, "dotted") for site in finding.after),
    ]
    return f'<div style="margin:8px 0">{arrow.join(boxes)}</div>'


def _box(site: Site, colour: str, line: str, label: str = "") -> str:
    code = html.escape(site.text).replace("$", "<span>$</span>")
    number = f'<span style="opacity:.7">{site.line}</span>'
    return _frame(f'{label}{number} &ensp; <span style="font-family:monospace">{code}</span>', colour, line)


def _frame(content: str, colour: str, line: str) -> str:
    style = f"border:2px {line} {colour};border-radius:6px;padding:2px 10px;margin:2px 0;width:fit-content"
    return f'<div style="{style}">{content}</div>'
