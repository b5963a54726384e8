"""Takes an exercise's id, such as "01/policy_loss", and returns its probe and its judge."""

import importlib.util
import sys
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

from gradclinic.common.notebook import answer_to
from gradclinic.content import Lesson, find_lesson
from gradclinic.errors import ClinicError

if TYPE_CHECKING:  # they load torch, which making a course does not need
    from gradclinic.checking.judging import Exercise
    from gradclinic.checking.probing import Probe

# A course keeps a copy of each beside every judge, so that an upgrade changes no mark. Older courses lack the first.
SHARED = {"references": "gradclinic.checking.references", "judging": "gradclinic.checking.judging"}


@cache
def load(lesson: Lesson, part: str) -> ModuleType:
    """Imports one file of a lesson's autograder folder by its path, as the folder's name is no valid package name."""
    path = lesson.autograder / f"{part}.py"
    spec = importlib.util.spec_from_file_location(f"gradclinic_lesson_{lesson.name}_{part}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise ClinicError(f"{path} is missing. A lesson needs probes.py, judge.py and answers.py.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    before = {shared: importlib.import_module(shared) for shared in SHARED.values()}
    try:
        for name, shared in SHARED.items():
            if part == "judge" and (lesson.autograder / f"{name}.py").is_file():
                sys.modules[shared] = load(lesson, name)
        spec.loader.exec_module(module)
    finally:
        sys.modules.update(before)
    return module


def split_id(exercise_id: str) -> tuple[Lesson, str]:
    number, _, name = exercise_id.partition("/")
    return find_lesson(number), name


def find_exercise(lesson: Lesson, name: str) -> "Exercise":
    exercises: list[Exercise] = load(lesson, "judge").EXERCISES
    for exercise in exercises:
        if exercise.name == name:
            return exercise
    known = ", ".join(f"{lesson.number}/{exercise.name}" for exercise in exercises)
    raise ClinicError(f"Lesson {lesson.number} has no exercise {name!r}. Choose from: {known}.")


def find_probe(lesson: Lesson, name: str) -> "Probe":
    probe: Probe = getattr(load(lesson, "probes"), answer_to(name))
    return probe
