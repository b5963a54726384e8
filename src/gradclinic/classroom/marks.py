"""Takes an assignment, and returns each student's status and score, for exports, pages and the report."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from gradclinic.classroom.course import SECRET, Course
from gradclinic.classroom.handing_in import doubt_about, stamp_in, time_in
from gradclinic.classroom.penalties import update_penalty
from gradclinic.classroom.results import Result, current_results
from gradclinic.classroom.scores import Score, due_for, score_of, submissions_of
from gradclinic.classroom.times import BadTime

Status = Literal["graded", "needs marking", "needs attention", "missing"]
UNVERIFIED = f"Without {SECRET}, it cannot be verified that the work and its checks are as they were when graded."


@dataclass(frozen=True)
class Mark:
    assignment: str
    student: str
    max_score: float
    status: Status  # "needs marking": a written answer is unmarked, or has changed since it was marked
    score: float | None = None  # after the late penalty; None for "needs attention" and "missing"
    cause: str = ""  # of "needs attention"
    late_penalty: float = 0.0
    timestamp: datetime | None = None
    result: Result | None = None
    parts: Score | None = None  # of the score
    note: str = ""  # what could not be verified about the score


def marks_for(course: Course, assignment: str, only: str | None = None) -> list[Mark]:
    """Returns a mark for everyone who is on the roster or has handed in, by id. The assignment may be no lesson."""
    submitters = set(course.submitters(assignment, only))
    results = current_results(course, assignment, submitters) if assignment in course.assignments() else None
    with course.gradebook() as gradebook:
        most = gradebook.find_assignment(assignment).max_score
        students = [only] if only else sorted(submitters | {student.id for student in gradebook.students})
        submissions = {entry.student_id: entry for entry in submissions_of(gradebook, assignment, only)}
        for submission in submissions.values():
            update_penalty(course, submission)
        marks = [
            _mark(course, assignment, student, most, submissions.get(student), results)
            if student in submitters or student in submissions
            else Mark(assignment, student, most, "missing")
            for student in students
        ]
        gradebook.db.commit()
    return marks


def _mark(
    course: Course, assignment: str, student: str, most: float, submission: Any, results: dict[str, Result] | None
) -> Mark:
    folder, result = course.submitted(assignment, student), (results or {}).get(student)
    unverified = result is not None and not result.files and not course.has_secret
    resubmitted = (unverified or results is None) and _is_handed_in_anew(course, assignment, student)
    if submission is None or resubmitted or (results is not None and result is None):
        command = f"nbgrader autograde {assignment}" if results is None else "gradclinic course grade"
        cause = f"It is not graded as it stands now. Run `{command}`."
        if not folder.is_dir():
            cause = "It was graded, but its folder is no longer under submitted/. Put it back."
        return Mark(assignment, student, most, "needs attention", cause=cause)

    grades = [grade for notebook in submission.notebooks for grade in notebook.grades]
    unmarked = any(grade.auto_score is None and grade.manual_score is None for grade in grades)
    if result and result.attention and unmarked:
        return Mark(assignment, student, most, "needs attention", cause=result.attention, result=result)
    try:
        time_in(course, folder)
    except BadTime as error:  # the due date may have been set since grading
        if (due := due_for(submission)) and (doubt := doubt_about(error, due)):
            return Mark(assignment, student, most, "needs attention", cause=doubt, result=result)
    outdated = result and any(grade.name in result.to_review and grade.needs_manual_grade for grade in grades)
    status: Status = "needs marking" if unmarked or outdated else "graded"
    parts, note = score_of(course.config, submission), UNVERIFIED * unverified
    return Mark(
        assignment, student, most, status, parts.total, "", parts.penalty, submission.timestamp, result, parts, note
    )


def _is_handed_in_anew(course: Course, assignment: str, student: str) -> bool:
    """Tells from the timestamps whether work was handed in after grading. Used where there is no fingerprint."""
    graded, submitted = course.autograded(assignment, student), course.submitted(assignment, student)
    return graded.is_dir() and submitted.is_dir() and stamp_in(graded) != stamp_in(submitted)
