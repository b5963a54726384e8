"""`gradclinic course ...`. Commands import what is heavy themselves."""

import argparse
import sys
from pathlib import Path
from typing import Any

from gradclinic.classroom.lms import commands as lms_commands
from gradclinic.content import built_lessons, find_lesson, lessons_in
from gradclinic.errors import ClinicError


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("init", help="make an nbgrader course with one assignment for each lesson")
    parser.add_argument("dir", type=Path)
    parser.add_argument("--exchange", type=Path, metavar="FOLDER", help="nbgrader's exchange, if not its default")
    parser.set_defaults(run=init)

    parser = commands.add_parser("update", help="take up new lessons; replace the text and checks of those named")
    parser.add_argument("lessons", nargs="*", metavar="LESSON")
    parser.add_argument("--from", dest="origin", type=Path, metavar="FOLDER", help="your own lessons, built")
    parser.set_defaults(run=update)

    parser = commands.add_parser("grade", help="grade what is new or changed under submitted/")
    parser.add_argument("assignment", nargs="?", help="default: all")
    parser.add_argument("--force", action="store_true", help="also what is graded already")
    parser.add_argument("--unconfined", action="store_true", help="run students' code with your own rights")
    parser.set_defaults(run=grade)

    lms_commands.add_commands(commands)


def init(arguments: argparse.Namespace) -> int:
    from gradclinic.classroom.setup import create_course

    print("Generating the assignments")
    course = create_course(arguments.dir, exchange=arguments.exchange)
    print(f"{course.root} is a course with {len(course.assignments())} assignments. Work from inside it.")
    return 0


def update(arguments: argparse.Namespace) -> int:
    from gradclinic.classroom.course import Course
    from gradclinic.classroom.setup import take_up

    course = Course.at(Path.cwd())
    offered = lessons_in(arguments.origin.resolve()) if arguments.origin else built_lessons()
    if not offered:
        raise ClinicError(f"There are no lessons in {arguments.origin}/course/lessons.")
    named = [find_lesson(name, offered) for name in arguments.lessons]
    lessons = named or [lesson for lesson in offered if lesson.name not in course.assignments()]
    for lesson in lessons:
        backup = take_up(course, lesson)
        print(f"Replaced {lesson.name}; the old one is in {backup}." if backup else f"Added {lesson.name}.")
    if not lessons:
        print("There are no new lessons. To replace one that the course has, name it.")
    return 0


def grade(arguments: argparse.Namespace) -> int:
    # An optional part of jsonschema, for addresses that no notebook is checked for. Its import takes 2 s.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    from tqdm import tqdm

    from gradclinic.classroom import grading
    from gradclinic.classroom.course import Course
    from gradclinic.classroom.settings import Clinic

    course = Course.at(Path.cwd())
    if arguments.unconfined:
        course.config.Clinic.unconfined = True
    if Clinic(config=course.config).unconfined:
        print("Students' code is not confined: it runs with your own rights.", file=sys.stderr)
    assignments = [course.find_assignment(arguments.assignment)] if arguments.assignment else course.assignments()
    excluded = (course.coursedir.student_id_exclude or "").split(",")
    wanted = [(name, student) for name in assignments for student in course.submitters(name) if student not in excluded]
    if not wanted:
        raise ClinicError("There is nothing under submitted/. Run `nbgrader collect` or `gradclinic course import`.")

    troubled = repaired = 0
    results = grading.grade(course, wanted, arguments.force, lambda text: tqdm.write(text, sys.stderr, nolock=True))
    interval = 0.1 if sys.stderr.isatty() else 15
    for assignment, student, result in tqdm(results, total=len(wanted), unit=" submissions", mininterval=interval):
        lines = [f"needs attention: {result.attention}"] if result.attention else result.repairs
        if lines:
            printable = ("".join(c if c.isprintable() else "?" for c in line) for line in lines)
            tqdm.write("\n    ".join([f"{student}, {assignment}", *printable]), nolock=True)
        troubled += bool(result.attention)
        repaired += bool(result.repairs)
    print(f"Graded {len(wanted) - troubled} of {len(wanted)}; {repaired} with repairs, {troubled} needing attention.")
    return int(troubled > 0)
