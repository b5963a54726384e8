"""A course whose copy of the checks is behind the installed package."""

import shutil
import tarfile
from pathlib import Path

import pytest
from classes import FIRST, ONE_WORKER, SECOND, clinic, configured, hand_in, marks, solved

from gradclinic.classroom import origin
from gradclinic.classroom.course import Course
from gradclinic.classroom.setup import create_course, take_up
from gradclinic.content import Lesson, find_lesson
from notebooks import cell

LOSS = """
def policy_loss(thrower, states, reward_of):
    {first}
    mean, std = thrower(states)
    policy = Normal(mean, std)
    actions = policy.sample()
    advantages = reward_of(states, actions) - closeness(states, {guess}).detach()
    return -(advantages * policy.log_prob(actions).sum(dim=1)).mean()
"""


@pytest.fixture
def old_course(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "released" / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return configured(Course.at(tmp_path / "ml101"), ONE_WORKER)


def hand_in_loss(course, student, guess, first=""):
    notebook = solved(course, SECOND)
    cell(notebook, "policy_loss")["source"] = LOSS.format(guess=guess, first=first)
    hand_in(course, SECOND, student, notebook)


def score(course, student):
    with course.gradebook() as gradebook:
        return gradebook.find_grade("check_policy_loss", SECOND, SECOND, student).auto_score


@pytest.mark.sandbox
def test_a_failure_that_the_newer_check_passes_is_left_open_until_the_update(old_course):
    shutil.rmtree(old_course.root / "submitted")
    judges = [str(lesson.autograder / "judge.py") for lesson in (find_lesson("01"), old_course.lesson(SECOND))]
    sees_no_judge = f"import os; assert not any(map(os.path.exists, {judges}))"
    hand_in_loss(old_course, "right", "mean", sees_no_judge)
    hand_in_loss(old_course, "wrong", "actions")

    said = clinic("course", "grade", "01", cwd=old_course.root, status=1)
    assert "checks of 01 are behind" in said and "`gradclinic course update 01`" in said
    found = marks(old_course, SECOND)
    assert found["right"].status == "needs attention" and "newer check passes it" in found["right"].cause
    assert not found["wrong"].result.attention
    assert (score(old_course, "right"), score(old_course, "wrong")) == (None, 0)

    clinic("course", "update", "01", cwd=old_course.root)
    assert "behind" not in clinic("course", "grade", "01", cwd=old_course.root)
    assert (score(old_course, "right"), score(old_course, "wrong")) == (2, 0)


@pytest.mark.sandbox
def test_the_notice_names_the_packaged_lessons_though_nothing_is_graded_again(old_course):
    said = clinic("course", "grade", cwd=old_course.root, status=1)
    assert "checks of 00, 01 are behind" in said and "`gradclinic course update 00 01`" in said


def test_only_a_change_in_the_package_puts_a_copy_behind(tmp_path, monkeypatch):
    course = create_course(tmp_path / "course", [find_lesson("00")])
    kept = course.lesson(FIRST)
    with (kept.autograder / "judge.py").open("a") as judge:
        judge.write("# the instructor's edit\n")
    assert origin.newer_checks(kept) is None

    upgraded = Lesson(shutil.copytree(kept.root, tmp_path / "upgraded"), FIRST)
    monkeypatch.setattr(origin, "packaged_root", lambda: upgraded.root)
    assert origin.newer_checks(kept) == upgraded

    take_up(course, Lesson(shutil.copytree(kept.root, tmp_path / "own"), FIRST))
    assert origin.newer_checks(kept) is None
