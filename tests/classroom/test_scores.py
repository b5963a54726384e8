import random
from datetime import timedelta

import nbformat
import pytest
from classes import configured
from lms import DUE, LESSON, grade, make_course
from nbgrader.plugins import LateSubmissionPlugin
from nbgrader.preprocessors import AssignLatePenalties

from gradclinic.classroom.penalties import apply_late_penalties
from gradclinic.classroom.scores import Score, score_of
from gradclinic.errors import ClinicError

ZERO = 'c.LateSubmissionPlugin.penalty_method = "zero"'


class PointAnHour(LateSubmissionPlugin):
    def late_submission_penalty(self, student_id, score, total_seconds_late):
        return total_seconds_late / 3600 - 1


def change(course, student, **values):
    with course.gradebook() as gradebook:
        for name, value in values.items():
            setattr(gradebook.find_submission(LESSON, student), name, value)
        gradebook.db.commit()


def score(course, student):
    with course.gradebook() as gradebook:
        return score_of(course.config, gradebook.find_submission(LESSON, student))


def test_the_penalty_follows_a_manual_mark_and_an_extension():
    course = configured(make_course(), ZERO)
    grade(course, "al", 8, 2, penalty=8)  # the written answer was marked after grading
    found = score(course, "al")
    assert found == Score(8, 2, 0, 0, penalty=10, seconds_late=12 * 3600)
    assert (found.raw, found.total, found.late) == (10, 0, "late by 12 h")
    change(course, "al", extension=timedelta(hours=12))
    assert (score(course, "al").total, score(course, "al").late) == (10, "")


def test_without_a_policy_late_work_is_called_late_and_keeps_a_penalty_entered_by_hand():
    course = make_course()
    grade(course, "al", 8, 2, penalty=3)
    assert (score(course, "al").total, score(course, "al").late) == (7, "late by 12 h")


@pytest.mark.parametrize("seconds, words", [(0.2, "1 s"), (61, "1 min"), (93_900, "1 d 2 h 5 min")])
def test_lateness_in_words(seconds, words):
    assert Score(0, 0, 0, 0, 0, seconds).late == f"late by {words}"


def test_the_parts_and_the_penalty_are_nbgraders_own():
    course, draw = make_course(), random.Random(1)
    course.config.AssignLatePenalties.plugin_class = PointAnHour
    with course.gradebook() as gradebook:
        gradebook.add_task_cell("talk", LESSON, LESSON, max_score=3, cell_type="markdown")
    students = [f"s{n}" for n in range(12)]
    for student in students:
        grade(course, student, draw.choice([None, 0, 8]), draw.choice([None, 0.5, 2]))
        change(course, student, timestamp=DUE + timedelta(hours=draw.choice([-1, 0, 0.5, 3, 50])))
        with course.gradebook() as gradebook:
            gradebook.find_grade("talk", LESSON, LESSON, student).manual_score = draw.choice([None, 1])
            gradebook.find_grade("check", LESSON, LESSON, student).extra_credit = draw.choice([None, 1])
            gradebook.db.commit()

    def stored():
        with course.gradebook() as gradebook:
            entries = [gradebook.find_submission(LESSON, student) for student in students]
            return [(e.code_score, e.written_score, e.task_score, e.late_submission_penalty) for e in entries]

    ours = [(s.code, s.written, s.task, s.penalty) for s in (score(course, student) for student in students)]
    apply_late_penalties(course, LESSON)
    assert stored() == ours and len({parts[3] for parts in ours}) > 2
    for student in students:
        AssignLatePenalties(config=course.config).preprocess(
            nbformat.v4.new_notebook(), course.resources(LESSON, student)
        )
    assert stored() == ours


def test_a_policy_that_fails_is_named():
    course = configured(make_course(), 'c.LateSubmissionPlugin.penalty_method = "half"')
    grade(course, "al", 8, 2, penalty=1)
    with pytest.raises(ClinicError, match="late policy fails for al.*half"):
        score(course, "al")
