"""Reads and writes the learner's progress, in one file beside their notebooks. An error never stops a lesson."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from gradclinic.common.versioned import Format, NewerFormat

FILE_NAME = ".gradclinic-progress.json"
FORMAT = Format()

State = Literal["passed", "failed", "not-attempted"]
Records = dict[str, dict[str, Any]]  # exercise id -> {"state": State, "failures": int}

SIGNS: dict[str, str] = {"passed": "✔", "failed": "✘", "not-attempted": "○"}


def states(folder: Path, exercises: list[str]) -> dict[str, State]:
    """Returns the latest result of each exercise."""
    records: Records = {}
    with suppress(OSError, ValueError, NewerFormat):
        records = _read(folder / FILE_NAME)
    return {name: records[name]["state"] if name in records else "not-attempted" for name in exercises}


def failures(folder: Path, exercises: list[str]) -> int:
    with suppress(OSError, ValueError, NewerFormat):
        return sum(entry["failures"] for name, entry in _read(folder / FILE_NAME).items() if name in exercises)
    return 0


def record(folder: Path, exercise: str, state: State) -> None:
    def change(records: Records) -> None:
        entry = records.setdefault(exercise, {"failures": 0})
        entry.update(state=state, failures=entry["failures"] + (state == "failed"))

    _update(folder, change)


def forget(folder: Path, exercises: list[str]) -> None:
    def change(records: Records) -> None:
        for exercise in exercises:
            records.pop(exercise, None)

    _update(folder, change)


def begin(folder: Path) -> None:
    _update(folder, lambda records: None)


def is_kept_in(folder: Path) -> bool:
    return (folder / FILE_NAME).exists()


def _read(path: Path) -> Records:
    """Raises ValueError for a damaged file."""
    try:
        records: Records = FORMAT.read(path)["exercises"]
        if all(entry["state"] in SIGNS and entry["failures"] >= 0 for entry in records.values()):
            return records
    except FileNotFoundError:
        return {}
    except (AttributeError, KeyError, TypeError, RecursionError):
        pass
    raise ValueError("damaged progress file")


def _update(folder: Path, change: Callable[[Records], None]) -> None:
    path = folder / FILE_NAME
    with suppress(OSError, NewerFormat), FileLock(path.with_suffix(".lock"), timeout=2):  # one kernel for each notebook
        try:
            records = _read(path)
        except ValueError:
            path.replace(path.with_suffix(f".damaged-{time.time_ns()}"))
            records = {}
        change(records)
        FORMAT.write(path, {"exercises": records})
