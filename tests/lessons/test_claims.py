"""What each lesson's text and switches claim. The claims are in claims/lesson_NN.py."""

import inspect
from importlib import import_module

import pytest
from labels import every_label_agrees_with_the_run
from worked import Worked

from gradclinic.content import all_lessons
from gradclinic.running.isolation import Isolation

pytest.register_assert_rewrite("claims")


def claims_of(lesson):
    module = import_module(f"claims.lesson_{lesson.number}")
    yield "labels", every_label_agrees_with_the_run
    for row in module.CLAIMS:
        yield f"{type(row).__name__} {row.switches} {getattr(row, 'code', '')}".strip(), row
    for name, function in inspect.getmembers(module, inspect.isfunction):
        if function.__module__ == module.__name__ and not name.startswith("_"):
            yield name, function


@pytest.fixture(scope="module")
def worked():
    """Runs each lesson once."""
    lessons = {}
    yield lambda lesson: lessons.get(lesson) or lessons.setdefault(lesson, Worked(lesson))
    for each in lessons.values():
        each.close()


@pytest.mark.parametrize(
    ("lesson", "claim"),
    [
        pytest.param(lesson, claim, id=f"{lesson.number} {name}")
        for lesson in all_lessons()
        for name, claim in claims_of(lesson)
    ],
)
def test_claim(worked, lesson, claim):
    ran = worked(lesson)
    with Isolation(0).turn():
        claim(ran)
