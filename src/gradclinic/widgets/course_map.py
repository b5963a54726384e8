"""Shows the built lessons as tables: the learner's progress, the routes through the lessons, and an index."""

import os
from pathlib import Path

from IPython.display import HTML, display

from gradclinic.common import mode, progress
from gradclinic.common.templates import render
from gradclinic.content import Lesson, built_lessons, routes_through


def course_map() -> None:
    if mode.grading():
        return
    lessons = built_lessons()
    routes = routes_through(lessons)
    page = render(
        "widgets/course_map",
        lessons=lessons,
        routes=routes,
        minutes={title: sum(lesson.outline().about["minutes"] for lesson in routes[title]) for title in routes},
        paths={lesson.name: _learners_copy(lesson) for lesson in lessons},
        states={lesson.name: _states(lesson) for lesson in lessons},
        signs=progress.SIGNS,
        symptoms=_index(lessons, "signs"),
        errors=_index(lessons, "errors"),
    )
    display(HTML(page))


def _states(lesson: Lesson) -> list[progress.State]:
    notebook = _learners_copy(lesson)
    return list(progress.states(notebook.parent if notebook else Path.cwd(), lesson.exercises()).values())


def _index(lessons: list[Lesson], key: str) -> dict[str, list[Lesson]]:
    """Returns the texts that lessons list under `key`, in alphabetical order, each with the lessons that list it."""
    pairs = [(text, lesson) for lesson in lessons for text in lesson.outline().about.get(key, [])]
    entries: dict[str, list[Lesson]] = {}
    for text, lesson in pairs:
        whole = max((other for other, _ in pairs if text in other), key=len)  # lessons quote more or less of a message
        entries.setdefault(whole, []).append(lesson)
    return dict(sorted(entries.items(), key=lambda entry: entry[0].strip("`.").lower()))


def _learners_copy(lesson: Lesson) -> Path | None:
    """Looks for the lesson's notebook beside this one, and in the folder that it has as a fetched assignment."""
    places = [Path(folder, lesson.starter.name) for folder in (".", lesson.name, f"../{lesson.name}")]
    return places[0] if mode.building() else next(filter(os.path.exists, places), None)
