"""Notes which checks a course has copied, and tells when the installed package has others."""

import hashlib
from importlib.util import find_spec
from pathlib import Path

from gradclinic.checking.catalog import SHARED
from gradclinic.content import Lesson, lessons_in, packaged_root

ORIGIN = "origin.txt"  # beside the copy, so that an instructor's edit of the copy is not taken for its age
OWN = "own"


def shared_files() -> dict[str, Path]:
    """Returns the installed modules that a course keeps beside each judge, by the name of the copy."""
    return {f"{name}.py": _file_of(module) for name, module in SHARED.items()}


def note_origin(kept: Lesson, original: Lesson) -> None:
    origin = _digest(original) if original.root == packaged_root() else OWN
    (kept.autograder / ORIGIN).write_text(origin + "\n", encoding="utf-8")


def newer_checks(kept: Lesson) -> Lesson | None:
    """Returns the installed lesson, if the course's checks were copied from another version of it."""
    installed = Lesson(packaged_root(), kept.name)
    if installed not in lessons_in(installed.root):
        return None
    path = kept.autograder / ORIGIN
    origin = path.read_text(encoding="utf-8").strip() if path.is_file() else ""  # the first release wrote none
    return None if origin in (OWN, _digest(installed)) else installed


def _digest(lesson: Lesson) -> str:
    paths = [lesson.autograder / "probes.py", lesson.autograder / "judge.py", *shared_files().values()]
    return hashlib.sha256("\0".join(path.read_text(encoding="utf-8") for path in paths).encode()).hexdigest()


def _file_of(module: str) -> Path:
    spec = find_spec(module)
    assert spec and spec.origin
    return Path(spec.origin)
