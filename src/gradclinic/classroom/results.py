"""What grading found in one submission. The file is written last, so that it vouches for the gradebook."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from gradclinic.classroom.course import RESULTS, Course
from gradclinic.classroom.findings import ExerciseResult
from gradclinic.classroom.reading.files import files_in
from gradclinic.classroom.settings import Clinic
from gradclinic.files import write_atomically

VERSION = 1
GRADER = 2  # 1 had no second try and no retry, so it could fail right work


@dataclass(frozen=True)
class Result:
    fingerprint: str
    attention: str = ""  # why the submission could not be graded
    repairs: list[str] = field(default_factory=list)  # what the grader had to work around
    exercises: list[ExerciseResult] = field(default_factory=list)
    answers: dict[str, str] = field(default_factory=dict)  # a hash of each
    to_review: list[str] = field(default_factory=list)  # grades that were given by hand to an earlier answer
    grader: int = GRADER


def fingerprint(course: Course, assignment: str, student: str) -> str:
    """Changes with everything that a mark depends on, except the version of the package."""
    lesson, folder = course.lesson(assignment), course.submitted(assignment, student)
    limits = Clinic(config=course.config)
    digest = hashlib.sha256(f"{course.seed_for(assignment)} {limits.seconds} {limits.memory_mb}".encode())
    for path in (*sorted(lesson.autograder.glob("*.py")), course.release(assignment)):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    for path, content in files_in(folder):
        digest.update(ascii(path.relative_to(folder).as_posix()).encode() + hashlib.sha256(content or b"").digest())
    return digest.hexdigest()


def stored_result(course: Course, assignment: str, student: str) -> Result | None:
    try:
        stored = json.loads(_path(course, assignment, student).read_bytes())
        if stored.pop("version") != VERSION:
            return None
        exercises = [ExerciseResult(**entry) for entry in stored["exercises"]]
        return Result(**{"grader": 1} | stored | {"exercises": exercises})
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def current_result(course: Course, assignment: str, student: str) -> Result | None:
    """None if the submission has not been graded as it stands now."""
    result = stored_result(course, assignment, student)
    try:
        return result if result and result.fingerprint == fingerprint(course, assignment, student) else None
    except OSError:
        return None


def save_result(course: Course, assignment: str, student: str, result: Result) -> None:
    path = _path(course, assignment, student)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps({"version": VERSION, **asdict(result)}, indent=1))


def outdate_result(course: Course, assignment: str, student: str) -> Result | None:
    """Makes the submission count as not graded, and returns what was known of it."""
    if earlier := stored_result(course, assignment, student):
        save_result(course, assignment, student, replace(earlier, fingerprint=""))
    return earlier


def _path(course: Course, assignment: str, student: str) -> Path:
    return course.root / RESULTS / assignment / f"{student}.json"
