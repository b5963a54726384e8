"""The table of lessons with the learner's progress, the routes through them, and an index."""

import html
import os
from collections.abc import Iterable
from pathlib import Path

from IPython.display import HTML, display

from gradclinic.common import mode, progress
from gradclinic.common.markup import to_html
from gradclinic.content import Lesson, built_lessons, routes_through


def course_map() -> None:
    if mode.grading():
        return
    lessons = built_lessons()
    routes = [
        (to_html(title), " ".join(_link(lesson, lesson.number) for lesson in route), _minutes(route))
        for title, route in routes_through(lessons).items()
    ]
    parts = [
        _table(("Route", "Lessons", "Minutes"), routes),
        _table(("Lesson", "Symptom", "Minutes", "Exercises"), map(_row, lessons)),
        "<p>✔ passed &ensp; ✘ not passed yet &ensp; ○ not attempted. Run this cell again to refresh it.</p>",
        _index("Find a lesson by what you see", "Symptom", lessons, "signs", "{}"),
        _index("Find a lesson by its error or warning", "The message contains", lessons, "errors", "<code>{}</code>"),
    ]
    display(HTML("".join(parts)))


def _row(lesson: Lesson) -> tuple[str, str, str, str]:
    about, notebook = lesson.outline().about, _learners_copy(lesson)
    folder = notebook.parent if notebook else Path.cwd()
    states = list(progress.states(folder, lesson.exercises()).values())
    signs = "&nbsp;".join(progress.SIGNS[state] for state in states)
    title = _link(lesson, f"{lesson.number} {to_html(about['title'])}") + " <i>(not here yet)</i>" * (not notebook)
    count = f"{states.count('passed')}&nbsp;of&nbsp;{len(states)}"
    return title, to_html(about["symptom"]), str(about["minutes"]), f"{count}&nbsp;&nbsp;{signs}"


def _index(title: str, heading: str, lessons: list[Lesson], key: str, form: str) -> str:
    pairs = [(text, lesson) for lesson in lessons for text in lesson.outline().about.get(key, [])]
    entries: dict[str, list[str]] = {}
    for text, lesson in pairs:
        whole = max((other for other, _ in pairs if text in other), key=len)  # lessons quote more or less of a message
        entries.setdefault(whole, []).append(_link(lesson, lesson.number))
    ordered = sorted(entries, key=lambda text: text.strip("`.").lower())
    table = _table((heading, "Lessons"), [(form.format(to_html(text)), " ".join(entries[text])) for text in ordered])
    return f'<details><summary style="cursor:pointer;display:list-item"><b>{title}</b></summary>{table}</details>'


def _table(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    rows = [tuple(f"<b>{heading}</b>" for heading in headings), *rows]
    body = "".join("<tr>" + "".join(f'<td style="text-align:left">{c}</td>' for c in row) + "</tr>" for row in rows)
    return f'<table style="font-size:14px;margin-left:0;table-layout:auto">{body}</table>'


def _minutes(route: list[Lesson]) -> str:
    return str(sum(lesson.outline().about["minutes"] for lesson in route))


def _link(lesson: Lesson, text: str) -> str:
    notebook = _learners_copy(lesson)
    return f'<a href="{html.escape(notebook.as_posix())}">{text}</a>' if notebook else text


def _learners_copy(lesson: Lesson) -> Path | None:
    """Beside this notebook, or in a folder of its own if it was fetched as an assignment."""
    places = [Path(folder, lesson.starter.name) for folder in (".", lesson.name, f"../{lesson.name}")]
    return places[0] if mode.building() else next(filter(os.path.exists, places), None)
