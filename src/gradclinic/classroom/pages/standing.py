"""Turns marks into the scores in words that the feedback page and Formgrader show. The numbers are the export's."""

from dataclasses import dataclass
from typing import Any

from nbgrader.api import TaskCell

from gradclinic.classroom.course import Course
from gradclinic.classroom.marks import Mark, Status, marks_for
from gradclinic.classroom.scores import submissions_of


@dataclass(frozen=True)
class Points:
    earned: float | None  # None while nothing is decided
    most: float
    text: str


@dataclass(frozen=True)
class Standing:
    assignment: str
    student: str
    status: Status
    cause: str  # of "needs attention"
    late: str
    parts: dict[str, Points]  # code, written and task, if the assignment has them
    penalty: float | None
    total: Points
    questions: dict[str, Points]  # by nbgrader's id of the cell


def standings(course: Course, assignment: str, only: str | None = None) -> list[Standing]:
    """Returns the standing of everyone who has handed in."""
    marks = [mark for mark in marks_for(course, assignment, only) if mark.status != "missing"]
    with course.gradebook() as gradebook:
        submissions = {entry.student_id: entry for entry in submissions_of(gradebook, assignment, only)}
        return [_standing(mark, submissions.get(mark.student)) for mark in marks]


def _standing(mark: Mark, submission: Any) -> Standing:
    who = (mark.assignment, mark.student, mark.status, mark.cause)
    no_score = Points(None, mark.max_score, "no score yet")
    if mark.parts is None and mark.result is None:  # what the gradebook holds is not of this work
        return Standing(*who, "", {}, None, no_score, {})
    grades = [grade for notebook in submission.notebooks for grade in notebook.grades]
    kinds: dict[str, list[Any]] = {"code": [], "written": [], "task": []}
    for grade in grades:
        is_task, is_code = isinstance(grade.cell, TaskCell), grade.cell.cell_type == "code"
        kinds["task" if is_task else "code" if is_code else "written"].append(grade)
    parts = {kind: _sum(of_kind) for kind, of_kind in kinds.items() if of_kind}
    questions = {grade.cell.name: _sum([grade]) for grade in grades}
    if mark.parts is None:
        return Standing(*who, "", parts, None, no_score, questions)
    total = _points(mark.parts.total, mark.max_score, final=mark.status == "graded")
    return Standing(*who, mark.parts.late, parts, mark.parts.penalty, total, questions)


def _sum(grades: list[Any]) -> Points:
    """Adds up grades, and says in words if some are undecided. nbgrader would show those as 0."""
    decided = [grade for grade in grades if grade.auto_score is not None or grade.manual_score is not None]
    most = sum(grade.cell.max_score for grade in grades)
    if not decided:
        return Points(None, most, "not marked yet")
    final = len(decided) == len(grades) and not any(grade.needs_manual_grade for grade in grades)
    return _points(sum(grade.score for grade in grades), most, final)


def _points(earned: float, most: float, final: bool) -> Points:
    return Points(earned, most, f"{round(earned, 2):g} / {round(most, 2):g}" + ("" if final else " so far"))
