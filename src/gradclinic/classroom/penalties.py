"""Computes late penalties again and stores them in the gradebook, as marks, due dates and extensions can change."""

from typing import Any

from nbformat import NotebookNode
from nbgrader.coursedir import CourseDirectory
from nbgrader.preprocessors import NbGraderPreprocessor
from traitlets import List

from gradclinic.classroom.course import Course
from gradclinic.classroom.handing_in import correct_timestamp
from gradclinic.classroom.scores import penalty_of, submissions_of


class UpdatePenalty(NbGraderPreprocessor):
    """Updates a student's late penalty before the feedback reads the gradebook."""

    display_data_priority = List[str]().tag(config=True)  # unused; nbconvert sets it, and warns if it cannot

    def preprocess(self, nb: NotebookNode, resources: Any) -> tuple[NotebookNode, Any]:
        names = resources["nbgrader"]
        apply_late_penalties(Course(CourseDirectory(config=self.config)), names["assignment"], only=names["student"])
        return nb, resources


def apply_late_penalties(course: Course, assignment: str, only: str | None = None) -> None:
    with course.gradebook() as gradebook:
        found = [gradebook.find_submission(assignment, only)] if only else submissions_of(gradebook, assignment)
        for submission in found:
            update_penalty(course, submission)
        gradebook.db.commit()


def update_penalty(course: Course, submission: Any) -> None:
    """Updates the penalty of nbgrader's SubmittedAssignment. The caller commits, which writes only the changes."""
    correct_timestamp(course, submission)
    for notebook in submission.notebooks:
        notebook.late_submission_penalty = penalty_of(course.config, notebook)
