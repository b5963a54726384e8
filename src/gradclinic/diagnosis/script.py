"""Runs a script as `python` would, under `diagnose`, and returns the report."""

import os
import runpy
import sys
import traceback
from pathlib import Path

from gradclinic.diagnosis import diagnose, sites
from gradclinic.diagnosis.report import Report


def run_script(path: Path, arguments: list[str], steps: int | None) -> Report:
    filename, before = os.path.abspath(path), (sys.argv, sys.path[:])
    sites.count_as_users(filename)
    sys.argv, sys.path[0] = [filename, *arguments], os.path.dirname(os.path.realpath(path))
    try:
        with diagnose(steps, show=False) as report:
            try:
                runpy.run_path(filename, run_name="__main__")
            except SystemExit as ending:
                if ending.code:
                    raise
    except SystemExit as ending:
        print(f"{path} exited with {ending.code!r}.", file=sys.stderr)
    except (Exception, KeyboardInterrupt) as error:
        _print_traceback(error)
    finally:
        sys.argv, sys.path[:] = before
    return report


def _print_traceback(error: BaseException) -> None:
    """As Python would have printed it, without the frames of the watching."""
    ours = (str(Path(__file__).parent), "<frozen runpy>", runpy.__file__)
    summary = traceback.TracebackException.from_exception(error)
    summary.stack[:] = [frame for frame in summary.stack if not frame.filename.startswith(ours)]
    sys.stdout.flush()
    print("".join(summary.format()), end="", file=sys.stderr)
