"""CPU seconds of `course export` and `course report` by class size, with a late policy and half of the class late.

Each late student has also handed in on time, and half of those copies hold the same work. The marks are written
straight into the gradebook, so the first export is also the one that finds the earlier copies and stores the penalties.
"""

import argparse
import contextlib
import io
import shutil
import tempfile
import time
from datetime import datetime
from pathlib import Path

from nbgrader import api

from gradclinic.classroom.course import CONFIG, Course
from gradclinic.classroom.findings import ExerciseResult
from gradclinic.classroom.results import Result, fingerprint, save_result
from gradclinic.classroom.setup import create_course
from gradclinic.cli import main
from gradclinic.content import find_lesson

LESSON = find_lesson("01")
EARLY, DUE, LATE = (datetime(2030, 2, day) for day in (1, 2, 3))


def hand_in(course: Course, folder: Path, when: datetime, changed: bool = False) -> None:
    folder.mkdir(parents=True)
    shutil.copy(course.release(LESSON.name), folder)
    (folder / "timestamp.txt").write_text(f"{when} UTC")
    if changed:
        (folder / "helpers.py").touch()


def make_class(folder: Path, size: int) -> Course:
    root = create_course(folder / "ml", [LESSON], folder / "exchange").root
    with (root / CONFIG).open("a") as config:
        config.write('c.LateSubmissionPlugin.penalty_method = "zero"\n')
    course, name = Course.at(root), LESSON.name
    exercises = [ExerciseResult(exercise[3:], "passed", "") for exercise in LESSON.exercises()]
    with course.gradebook() as gradebook, gradebook.db.no_autoflush:
        assignment = gradebook.update_or_create_assignment(name, duedate=DUE)
        [notebook] = assignment.notebooks
        for number in range(size):
            student, when = f"s{number}", LATE if number % 2 else EARLY
            hand_in(course, course.submitted(name, student), when)
            if when == LATE:
                hand_in(course, folder / f"exchange/ml/inbound/{student}+{name}+{EARLY} UTC+x", EARLY, number % 4 == 1)
            save_result(course, name, student, Result(fingerprint(course, name, student), exercises=exercises))
            grades = [api.Grade(cell_id=cell.id, auto_score=cell.max_score) for cell in notebook.grade_cells]
            work = api.SubmittedNotebook(notebook_id=notebook.id, grades=grades)
            entry = api.SubmittedAssignment(assignment_id=assignment.id, timestamp=when, notebooks=[work])
            gradebook.db.add(api.Student(id=student, submissions=[entry]))
        gradebook.db.commit()
    return course


def cpu_seconds(course: Course, command: str) -> float:
    start = time.process_time()
    with contextlib.chdir(course.root), contextlib.redirect_stdout(io.StringIO()):
        assert main(["course", command]) == 0
    return time.process_time() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[300, 3000])
    print("| Students | First export | Next export | Report |")
    for size in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as scratch:
            made = make_class(Path(scratch), size)
            seconds = [f"{cpu_seconds(made, command):.1f}" for command in ("export", "export", "report")]
            print(f"| {size} | {' | '.join(seconds)} |")
