"""Takes a submission in the gradebook, and returns its score in parts, for all pages, exports and reports."""

import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from nbgrader import api
from nbgrader.preprocessors import AssignLatePenalties
from sqlalchemy.orm import subqueryload
from traitlets.config import Config

from gradclinic.classroom.course import QUIET
from gradclinic.errors import ClinicError, describe


@dataclass(frozen=True)
class Score:
    code: float
    written: float
    task: float  # nbgrader's task cells; no lesson has one
    max_task: float
    penalty: float
    seconds_late: float  # after any extension; 0 when on time

    @property
    def raw(self) -> float:
        return self.code + self.written + self.task

    @property
    def total(self) -> float:
        return max(0.0, self.raw - self.penalty)

    @property
    def late(self) -> str:
        """Returns text such as "late by 1 d 2 h 5 min", or "" for work that is on time."""
        minutes, seconds = divmod(math.ceil(self.seconds_late), 60)
        parts = {"d": minutes // 1440, "h": minutes // 60 % 24, "min": minutes % 60, "s": 0 if minutes else seconds}
        span = " ".join(f"{count} {unit}" for unit, count in parts.items() if count)
        return span and f"late by {span}"


def score_of(config: Config, submission: Any) -> Score:
    """Scores nbgrader's SubmittedAssignment, with the late penalty that applies now. It stores nothing."""
    earned: dict[str, float] = defaultdict(float)
    most: dict[str, float] = defaultdict(float)
    for grade in (grade for notebook in submission.notebooks for grade in notebook.grades):
        kind = "task" if isinstance(grade.cell, api.TaskCell) else grade.cell.cell_type
        earned[kind] += grade.score
        most[kind] += grade.cell.max_score
    penalty = sum(penalty_of(config, notebook) or 0.0 for notebook in submission.notebooks)
    return Score(earned["code"], earned["markdown"], earned["task"], most["task"], penalty, _seconds_late(submission))


def penalty_of(config: Config, notebook: Any) -> float | None:
    """Returns a SubmittedNotebook's penalty as nbgrader's AssignLatePenalties would, without opening the gradebook."""
    if not has_late_policy(config):
        entered_by_hand: float | None = notebook.late_submission_penalty
        return entered_by_hand
    if not (seconds := _seconds_late(notebook.assignment)):
        return None
    student, earned = notebook.assignment.student_id, float(sum(grade.score for grade in notebook.grades))
    try:
        policy = AssignLatePenalties(config=config, log=QUIET)
        policy.init_plugin()
        penalty = policy.plugin_inst.late_submission_penalty(student, earned, seconds)
        return None if penalty is None else max(0.0, min(float(penalty), earned))
    except Exception as error:  # the instructor's own code
        cause = describe(error).replace("\n", " ")
        raise ClinicError(f"The late policy fails for {student}. Fix it in nbgrader_config.py: {cause}") from error


def has_late_policy(config: Config) -> bool:
    return "penalty_method" in config.LateSubmissionPlugin or "plugin_class" in config.AssignLatePenalties


def submissions_of(gradebook: api.Gradebook, assignment: str, only: str | None = None) -> list[Any]:
    """Loads submissions with their grades in three queries. nbgrader's sums read all grades for each student."""
    submission: Any = api.SubmittedAssignment
    grades = subqueryload(submission.notebooks).subqueryload(api.SubmittedNotebook.grades)
    entry = gradebook.find_assignment(assignment)
    query = gradebook.db.query(submission).filter(submission.assignment_id == entry.id).options(grades)
    return list(query.filter(submission.student_id == only) if only else query)


def due_for(submission: Any) -> datetime | None:
    """Returns the due date with the student's extension, or None if there is none. nbgrader fails in that case."""
    return submission.duedate if submission.assignment.duedate else None


def _seconds_late(submission: Any) -> float:
    return float(submission.total_seconds_late) if due_for(submission) else 0.0
