"""The command `gradclinic diagnose`: takes a training script, runs it, and prints the report."""

import argparse
import json
from pathlib import Path
from typing import Any

from gradclinic.cli.options import declare, number
from gradclinic.errors import ClinicError

EXIT_STATUS = {"healthy": 0, "problems": 1, "incomplete": 2}


class ListKinds(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from gradclinic.diagnosis.report import KINDS

        print(*(f"{name:26} {kind.meaning}" for name, kind in sorted(KINDS.items())), sep="\n")
        parser.exit()


def add_commands(commands: Any) -> None:
    add = declare(commands, diagnose, "run a training script, and name the line that breaks its gradients").add_argument
    add("--json", type=Path, metavar="FILE", help="also write the findings there")
    add("--steps", type=number(1, 10**9), metavar="N", help="stop after N optimizer steps")
    add("--kinds", action=ListKinds, nargs=0, help="list every kind of finding, and exit")
    add("script", metavar="SCRIPT")
    add("arguments", nargs=argparse.REMAINDER, metavar="ARGS", help="the script's own").required = False


def diagnose(arguments: argparse.Namespace) -> int:
    script, path, json_file = arguments.script, Path(arguments.script), arguments.json
    if path.suffix == ".ipynb":
        raise ClinicError(f"{script} is a notebook. There, put the training in `with gradclinic.diagnose():`.")
    if not path.is_file():
        raise ClinicError(f"There is no file {script}. Name the script that you would give to `python`.")
    output = json_file and json_file.absolute()  # the script may change the folder
    if output and (not output.parent.is_dir() or output.is_dir() or output.suffix == ".py"):
        raise ClinicError(
            f"Will not write to {json_file}. Give --json a file such as report.json, in a folder that exists."
        )
    from gradclinic.diagnosis.script import run_script

    report = run_script(path, arguments.arguments, arguments.steps)
    print(f"\n{report}")
    if output:
        output.write_text(json.dumps(report.to_dict(), indent=1) + "\n", encoding="utf-8")
    is_partial = report.status == "incomplete" and report.is_finished and report.backward_passes
    return 0 if is_partial else EXIT_STATUS[report.status]
