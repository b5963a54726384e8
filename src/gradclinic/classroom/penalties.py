"""Keeps the gradebook's late penalties up to date, since they depend on manual marks, due dates and extensions."""

from gradclinic.classroom.course import Course
from gradclinic.classroom.scores import has_late_policy, penalty_of, submissions_of


def apply_late_penalties(course: Course, assignment: str, only: str | None = None) -> None:
    """Writes only what has changed."""
    if not has_late_policy(course.config):
        return
    with course.gradebook() as gradebook:
        found = [gradebook.find_submission(assignment, only)] if only else submissions_of(gradebook, assignment)
        for notebook in (notebook for submission in found for notebook in submission.notebooks):
            notebook.late_submission_penalty = penalty_of(course.config, notebook)
        gradebook.db.commit()
