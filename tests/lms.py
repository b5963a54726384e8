"""A small course whose marks are written in by hand, so that no test of the LMS commands waits for a grader."""

import argparse
import os
import shutil
import sys
import warnings
from datetime import datetime
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from sqlalchemy.exc import SAWarning

from gradclinic.classroom.course import CHECKS, CONFIG, SECRET, Course
from gradclinic.classroom.results import Result, fingerprint, save_result
from gradclinic.cli.lms import add_commands

LESSON, OTHER = "01_cut", "02_scale"  # each is worth 8 automatic points and 2 for a written answer
DUE = datetime(2030, 3, 1, 12)
CANVAS_ROSTER = """\
Student,ID,SIS User ID,SIS Login ID,Section,Quiz 1 (88),Current Score
,,,,,Manual Posting,
    Points Possible,,,,,10.00,(read only)
"Doe, Jane",101,0042,007,Section A,9.00,90.00
"Muñoz Peña, José",102,0043,jmunoz,Section B,,
"O'Neil, Zoë",103,0044,zoe@example.edu,Section A,7.50,75.00
"Student, Test",999,,3f786850e387550fdab836ed7e6dc881de23001b,Section A and Section B,,
"""


@cache
def _template():
    folder = TemporaryDirectory()
    root = Path(folder.name)
    (root / CHECKS / "autograder").mkdir(parents=True)
    (root / SECRET).write_text("not secret")
    (root / CONFIG).write_text("c.ExportApp.plugin_class = 'gradclinic.classroom.lms.export.PlainExport'\n")
    course = Course.at(root)
    path_with_alembic = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with patch.dict(os.environ, PATH=path_with_alembic), course.gradebook() as gradebook:
        for name in (LESSON, OTHER):
            checks = [course.lesson(name).autograder / file for file in ("probes.py", "judge.py")]
            for path in (course.lesson(name).source, course.release(name), *checks):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
            gradebook.add_assignment(name, duedate=DUE)
            gradebook.add_notebook(name, name)
            gradebook.add_grade_cell("check", name, name, max_score=8, cell_type="code")
            gradebook.add_grade_cell("why", name, name, max_score=2, cell_type="markdown")
    return folder


def make_course(roster=None):
    """In the current folder."""
    shutil.copytree(_template().name, Path.cwd(), dirs_exist_ok=True)
    if roster:
        Path("class.csv").write_text(roster, encoding="utf-8")
        run("roster", "class.csv")
    return Course.at(Path.cwd())


def run(*words):
    parser = argparse.ArgumentParser()
    add_commands(parser.add_subparsers())
    arguments = parser.parse_args(words)
    return arguments.run(arguments)


def hand_in(course, student):
    course.submitted(LESSON, student).mkdir(parents=True)
    (course.submitted(LESSON, student) / f"{LESSON}.ipynb").write_text("{}")


def grade(course, student, auto=None, written=None, penalty=None, **found):
    hand_in(course, student)
    with course.gradebook() as gradebook, warnings.catch_warnings(action="ignore", category=SAWarning):  # nbgrader's
        gradebook.update_or_create_student(student)
        submission = gradebook.add_submission(LESSON, student, timestamp=datetime(2030, 3, 2) if penalty else None)
        submission.notebooks[0].late_submission_penalty = penalty
        gradebook.find_grade("check", LESSON, LESSON, student).auto_score = auto
        gradebook.find_grade("why", LESSON, LESSON, student).manual_score = written
        gradebook.db.commit()
    save_result(course, LESSON, student, Result(fingerprint(course, LESSON, student), **found))
