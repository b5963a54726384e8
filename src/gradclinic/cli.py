"""The `gradclinic` command. It exits 0 when all is well, 1 for failures, 2 when it could not do its job.

Commands import what is heavy themselves, so that the light ones answer at once.
"""

import argparse
import io
import json
import sys
import textwrap
from pathlib import Path
from typing import NoReturn

from gradclinic import launch, progress, workspace
from gradclinic.classroom import commands as course_commands
from gradclinic.content import BUNDLED, Lesson, all_lessons, built_lessons, content_root, find_lesson
from gradclinic.errors import ClinicError
from gradclinic.hub import commands as hub_commands
from gradclinic.mystery import commands as mystery_commands
from gradclinic.options import number


def main(argv: list[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace", line_buffering=True)  # a legacy console cannot show ✔
    try:
        arguments = _parser().parse_args(argv)
        status: int = arguments.run(arguments)
        return status
    except ClinicError as error:
        _say(f"gradclinic: {error}")
    except OSError as error:
        _say(f"gradclinic: {error}. Check the path, its permissions and the free space.")
    except KeyboardInterrupt:
        _say("gradclinic: interrupted.")
    return 2


def start(arguments: argparse.Namespace) -> int:
    folder = workspace.locate(arguments.dir)
    copied = workspace.copy_missing(folder)
    print(f"Your notebooks are in {folder} ({len(copied)} new). Stop JupyterLab with Ctrl-C.")
    options = ["--no-browser"] * arguments.no_browser
    options += [f"--{name}={value}" for name in ("port", "ip") if (value := vars(arguments)[name]) is not None]
    return launch.open_lab(folder, built_lessons()[0].starter.name, options)


def check(arguments: argparse.Namespace) -> int:
    from gradclinic.checking.saved import batch

    plans = [(name, batch.plan(Path(name))) for name in arguments.notebooks]
    rows = []
    for name, steps in plans:
        path = Path(name)
        print(name, file=sys.stderr if arguments.json else sys.stdout)
        for verdict in batch.run(path, steps, arguments.timeout, lambda trouble: _say(_indented(trouble, 2))):
            if progress.is_kept_in(path.parent):
                progress.record(path.parent, verdict.exercise, verdict.state)
            row = {"exercise": verdict.exercise, "state": verdict.state, "message": verdict.message}
            rows.append({"notebook": name, **row, "devices": list(verdict.devices)})
            if not arguments.json:
                print(f"  {progress.SIGNS[verdict.state]} {verdict.exercise}: {verdict.state}")
                print(_indented(verdict.message, 6))
    passed = sum(row["state"] == "passed" for row in rows)
    print(json.dumps(rows, indent=1) if arguments.json else f"{passed} of {len(rows)} exercises passed.")
    return int(passed < len(rows))


def status(arguments: argparse.Namespace) -> int:
    folder = workspace.existing(arguments.dir)
    print(f"Progress in {folder} (✔ passed, ✘ failed, ○ not attempted)")
    for lesson in built_lessons():
        states = list(progress.states(folder, lesson.exercises()).values())
        signs = " ".join(progress.SIGNS[state] for state in states)
        print(f"  {lesson.name:<28} {states.count('passed')} of {len(states)}  {signs}")
    return 0


def reset(arguments: argparse.Namespace) -> int:
    lesson = find_lesson(arguments.lesson)
    named = Path(arguments.lesson)
    folder = workspace.existing(arguments.dir or (named.parent if named.is_file() else None))
    backup = workspace.reset(lesson, folder)
    print(f"{folder / lesson.starter.name} is a fresh copy. If it is open, use File > Reload Notebook from Disk.")
    if backup:
        print(f"Your old one is kept as {backup}.")
    return 0


def diagnose(arguments: argparse.Namespace) -> int:
    from gradclinic.diagnosis.script import diagnose_script

    return diagnose_script(arguments.script, arguments.arguments, arguments.steps, arguments.json)


def build(arguments: argparse.Namespace) -> int:
    from gradclinic.authoring.build import build as build_lesson
    from gradclinic.authoring.pages import outdated_pages

    if content_root() == BUNDLED:
        raise ClinicError("An installed package is not rebuilt. In a checkout, run `pip install -e .` first.")
    for lesson in _chosen(arguments.lessons):
        print(f"Building {lesson.name}")
        build_lesson(lesson)
    for path, text in outdated_pages(content_root()).items():
        path.write_text(text, encoding="utf-8", newline="\n")
    return 0


def verify(arguments: argparse.Namespace) -> int:
    from gradclinic.checking.proof import faults_in_checks
    from gradclinic.devices import second_device

    lessons, device = _chosen(arguments.lessons), second_device()
    if arguments.gpu and not device.is_gpu:
        raise ClinicError(device.note or "torch sees no CUDA or MPS device. Without --gpu, the simulated one is used.")
    print(f"Verifying on cpu and {device.name}")
    failed = False
    for lesson in lessons:
        faults: list[str] = []
        if not arguments.gpu:
            from gradclinic.authoring.build import faults_in_built_files

            faults += faults_in_built_files(lesson)
        faults = faults or list(faults_in_checks(lesson, tuple(range(1, arguments.seeds + 1))))
        print(f"{'✘' if faults else '✔'} {lesson.name}", *(_indented(fault, 4) for fault in faults), sep="\n")
        failed |= bool(faults)
    return int(failed)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ClinicError(f"{message}. See `{self.prog} --help`.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="gradclinic", description="Learn why a PyTorch model silently does not learn.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    summaries = {
        start: "copy the missing notebooks to your folder, and open JupyterLab",
        check: "run the checks of saved notebooks",
        status: "show your progress",
        reset: "get a fresh copy of a lesson; the old one is kept",
        diagnose: "run a training script, and name the line that breaks its gradients",
        build: "for authors: regenerate notebooks/ and solutions/",
        verify: "for authors: prove every exercise against its known answers",
    }
    sub = {run: commands.add_parser(run.__name__, help=text, description=text) for run, text in summaries.items()}
    for run, command in sub.items():
        command.set_defaults(run=run)

    sub[reset].add_argument("lesson", help="its number or name, such as 01")
    for run in (start, status, reset):
        sub[run].add_argument("dir", nargs="?", type=Path, help=f"default: {workspace.FOLDER_NAME}")
    sub[start].add_argument("--no-browser", action="store_true", help="only print the address")
    sub[start].add_argument("--port", type=number(0, 65535))
    sub[start].add_argument("--ip", help="the address to listen on (default: localhost)")
    sub[check].add_argument("notebooks", nargs="+", metavar="NOTEBOOK")
    sub[check].add_argument("--json", action="store_true", help="print the results as JSON")
    sub[check].add_argument(
        "--timeout", type=number(1, 3600), default=20, metavar="SECONDS", help="of processor time (default: 20)"
    )
    sub[diagnose].add_argument("--json", type=Path, metavar="FILE", help="also write the findings there")
    sub[diagnose].add_argument("--steps", type=number(1, 10**9), metavar="N", help="stop after N optimizer steps")
    sub[diagnose].add_argument("script", metavar="SCRIPT")
    rest = sub[diagnose].add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGS", help="the script's own")
    rest.required = False
    for run in (build, verify):
        sub[run].add_argument("lessons", nargs="*", metavar="LESSON", help="default: all")
    sub[verify].add_argument("--gpu", action="store_true", help="insist on a real GPU; needs no Jupyter")
    sub[verify].add_argument("--seeds", type=number(1, 1000), default=2, help="sets of inputs to try (default: 2)")
    course = commands.add_parser("course", help="for instructors: set, grade and export assignments")
    in_course = course.add_subparsers(required=True, metavar="COMMAND")
    course_commands.add_commands(in_course)
    mystery_commands.add_commands(commands, in_course)
    hub = commands.add_parser("hub", help="for instructors: set up and run a class's JupyterHub")
    hub_commands.add_commands(hub.add_subparsers(required=True, metavar="COMMAND"))
    return parser


def _chosen(names: list[str]) -> list[Lesson]:
    lessons = [find_lesson(name) for name in names] or all_lessons()
    if not lessons:
        raise ClinicError(f"There are no lessons in {content_root() / 'course' / 'lessons'}.")
    return lessons


def _indented(text: str, width: int) -> str:
    return textwrap.indent(text, " " * width)


def _say(text: str) -> None:
    print(text, file=sys.stderr)
