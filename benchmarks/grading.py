"""Grades distinct submissions of lesson 01 with `gradclinic course grade`, beside stock `nbgrader autograde`.

python benchmarks/grading.py [--students 100] [--large 1000] [--no-stock]
"""

import argparse
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import nbformat
import psutil
from nbgrader.api import Gradebook

from gradclinic.classroom.course import Course
from gradclinic.classroom.setup import create_course
from gradclinic.content import find_lesson

LESSON = find_lesson("01")


def hand_in(course: Course, students: int, scratch: bool) -> None:
    """Each answer is right (70%), wrong (15%) or untouched (15%). Edited ones have names of the student's own."""
    worked = {cell.id: cell.source for cell in nbformat.read(LESSON.solution, as_version=4).cells}
    notebook = nbformat.read(course.release(LESSON.name), as_version=4)
    answers = [(cell, cell.source) for cell in notebook.cells if cell.metadata.get("nbgrader", {}).get("solution")]
    notebook.cells += [nbformat.v4.new_code_cell("print(Thrower())")] * scratch  # any failure then gets a second try
    for number in range(students):
        dice = random.Random(number)
        for cell, starter in answers:
            edited = dice.choices([worked[cell.id], starter, None], [70, 15, 15])[0]
            names = r"\b(std|spread|loss_of|reward)\b"
            cell.source = starter if edited is None else re.sub(names, rf"\1_{number}", edited)
        folder = course.submitted(LESSON.name, f"s{number:04}")
        folder.mkdir(parents=True)
        nbformat.write(notebook, folder / LESSON.starter.name)


def run(folder: Path, *command: str) -> tuple[float, list[float]]:
    """The seconds taken, and the memory of all its processes in MB, every two seconds."""
    began = time.perf_counter()
    memory: list[float] = []
    with (folder / "log").open("w") as log:
        process = psutil.Popen([sys.executable, "-m", *command], cwd=folder, stdout=log, stderr=log)
    while True:
        with suppress(psutil.TimeoutExpired):
            if process.wait(2):
                raise subprocess.SubprocessError((folder / "log").read_text()[-2000:])
            return time.perf_counter() - began, memory
        with suppress(psutil.Error):  # PSS counts the pages that forks share once
            memory.append(sum(p.memory_full_info().pss for p in (process, *process.children(recursive=True))) / 1e6)


def scores(folder: Path) -> dict[tuple[str, str], float]:
    with Gradebook(f"sqlite:///{folder / 'gradebook.db'}") as gradebook:
        notebooks = gradebook.notebook_submissions(LESSON.name, LESSON.name)
        return {(n.student.id, grade.name): grade.score for n in notebooks for grade in n.grades}


def report(label: str, students: int, seconds: float, memory: list[float]) -> None:
    half = len(memory) // 2
    peaks = f"{max(memory[:half], default=0):.0f} | {max(memory[half:], default=0):.0f}"
    print(f"| {label} | {students} | {seconds:.0f} | {seconds / students:.2f} | {peaks} |", flush=True)


def ours(folder: Path, students: int, scratch: bool = False) -> tuple[float, str]:
    hand_in(create_course(folder, [LESSON]), students, scratch)
    seconds, memory = run(folder, "gradclinic", "course", "grade")
    report("`gradclinic course grade`" + ", with second tries" * scratch, students, seconds, memory)
    done = sorted(path.stat().st_mtime for path in folder.glob("results/*/*.json"))
    part = min(100, students - 1)
    pace = f"{(done[part] - done[0]) / part:.2f} s each for the first {part}"
    return seconds, f"{pace}, {(done[-1] - done[-1 - part]) / part:.2f} s for the last"


def stock(folder: Path, submitted: Path, students: int) -> float:
    (folder / "source" / LESSON.name).mkdir(parents=True)
    (folder / "nbgrader_config.py").touch()
    shutil.copy(LESSON.solution, folder / "source" / LESSON.name)
    shutil.copytree(submitted, folder / "submitted")
    run(folder, "nbgrader", "generate_assignment", LESSON.name)
    seconds, memory = run(folder, "nbgrader", "autograde", LESSON.name)
    report("stock `nbgrader autograde`", students, seconds, memory)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, default=100)
    parser.add_argument("--large", type=int, default=1000, help="0 to leave it out")
    parser.add_argument("--no-stock", action="store_true")
    arguments = parser.parse_args()
    print(f"{os.cpu_count()} cores\n")
    print("| Grader | Submissions | Seconds | Each | Peak MB, first half | second half |\n|---|---|---|---|---|---|")
    notes = []
    with tempfile.TemporaryDirectory() as scratch:
        small, again, plain, large = (Path(scratch) / name for name in ("small", "again", "stock", "large"))
        seconds, _ = ours(small, arguments.students)
        extra = ours(again, arguments.students, scratch=True)[0] - seconds
        tries = len({student for (student, name), score in scores(again).items() if "check_" in name and not score})
        notes.append(f"{tries} second tries added {extra / tries:.2f} s each.")
        if not arguments.no_stock:
            baseline = stock(plain, small / "submitted", arguments.students)
            same = "identical" if scores(small) == scores(plain) else "DIFFERENT"
            notes.append(
                f"{baseline / seconds:.1f} times faster (target 20); the {len(scores(small))} scores are {same}."
            )
        if arguments.large:
            notes.append(f"Of {arguments.large}: {ours(large, arguments.large)[1]}.")
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
