"""The commands that write a mystery case: `gradclinic mystery` to a folder, `course mystery` as an assignment."""

import argparse
from pathlib import Path
from typing import Any

from gradclinic.mystery.families import FAMILIES


def add_commands(commands: Any, course_commands: Any) -> None:
    alone = commands.add_parser("mystery", help="write a training program with hidden faults, and its solution")
    alone.add_argument("--seed", required=True, help="any text; the same seed and options give the same case")
    alone.add_argument("--out", required=True, type=Path, metavar="DIR")
    alone.add_argument("--exam", action="store_true", help="with a fault that `diagnose` cannot settle")
    alone.set_defaults(run=mystery)
    in_course = course_commands.add_parser("mystery", help="add a mystery case as an assignment, drawn from the secret")
    in_course.add_argument("name", metavar="NAME", help="such as midterm")
    in_course.set_defaults(run=add_to_course)
    for parser in (alone, in_course):
        parser.add_argument("--family", help=", ".join(FAMILIES))
        parser.add_argument("--faults", type=int, metavar="N", help="1, 2 or 3")
        parser.add_argument("--lessons", nargs="+", default=[], metavar="LESSON", help="draw only from their faults")


def mystery(arguments: argparse.Namespace) -> int:
    from gradclinic.mystery.generate import generate, options_from
    from gradclinic.mystery.notebooks import write_case

    options = options_from(arguments.family, arguments.faults, arguments.lessons, arguments.exam)
    path = write_case(generate(arguments.seed, options), arguments.out / "notebooks", arguments.out / "solutions")
    print(f"Wrote {path}, and its solution in {arguments.out / 'solutions'}.")
    return 0


def add_to_course(arguments: argparse.Namespace) -> int:
    from gradclinic.classroom.course import Course
    from gradclinic.mystery.exam import add_exam
    from gradclinic.mystery.generate import options_from

    options = options_from(arguments.family, arguments.faults, arguments.lessons, exam=True)
    name, key = add_exam(Course.at(Path.cwd()), arguments.name, options)
    print(f"Added {name}, ready to release. The answer key is {key}.")
    return 0
