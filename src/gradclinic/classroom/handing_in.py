"""Takes a submission, and returns when it was handed in. Unchanged work keeps the time of its first copy."""

import hashlib
import json
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any

from nbgrader.exchange.default import Exchange
from nbgrader.utils import parse_utc as zone_blind_time  # bound before nbgrader_times replaces it

from gradclinic.classroom.course import RECEIVED, REPLACED, Course
from gradclinic.classroom.reading.files import BOOKKEEPING, files_in
from gradclinic.classroom.results import Result, stored_result
from gradclinic.classroom.scores import due_for
from gradclinic.classroom.times import BadTime, UnknownZone, in_utc, read_timestamp
from gradclinic.common.notebook import parse_notebook
from gradclinic.errors import ClinicError

NO_WORK = {*BOOKKEEPING, "Thumbs.db", "desktop.ini"}  # and hidden files, such as the one that checks keep progress in


@dataclass(frozen=True)
class HandIn:
    time: datetime | None = None  # the one that counts, in UTC
    history: dict[str, str] = field(default_factory=dict)  # for Result.handed_in
    notes: list[str] = field(default_factory=list)
    doubt: str = ""  # why the time is not known


def hand_in_of(course: Course, assignment: str, student: str, earlier: Result | None) -> HandIn:
    """Returns the time that counts for the submission that is being graded."""
    folder, history = course.submitted(assignment, student), dict(earlier.handed_in if earlier else {})
    try:
        latest = time_in(course, folder)
    except BadTime as error:
        if doubt := doubt_about(error, _due(course, assignment)):
            return HandIn(history=history, doubt=doubt)
        latest = error.clock if isinstance(error, UnknownZone) else None
    if latest is None:
        return HandIn(history=history)
    first = _first_handed_in(course, assignment, student, latest, history)
    if work := _work_in(folder):
        history[work] = first.isoformat()
    if first < latest and (due := _due(course, assignment)) and due < latest:
        note = f"The same work was first handed in at {first:%Y-%m-%d %H:%M:%S} UTC. That time counts."
        return HandIn(first, history, [note])
    return HandIn(latest, history)


def correct_timestamp(course: Course, submission: Any) -> None:
    """Corrects the gradebook's time if the due date has moved since grading, or if the time's zone was ignored."""
    assignment, student, stored = submission.name, submission.student_id, submission.timestamp
    folder = course.submitted(assignment, student)
    with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):  # marks_for flags a bad time
        latest = time_in(course, folder)
        if latest is None or (stored != latest and stored != zone_blind_time(stamp_in(folder))):
            return  # the stored time is an earlier copy's, or was entered by hand
        if (due := due_for(submission)) and due < latest:
            result = stored_result(course, assignment, student)
            latest = _first_handed_in(course, assignment, student, latest, result.handed_in if result else {})
        submission.timestamp = latest


def stamp_in(folder: Path) -> str:
    path = folder / "timestamp.txt"
    return path.read_text(encoding="utf-8-sig", errors="replace").strip() if path.is_file() else ""


def time_in(course: Course, folder: Path) -> datetime | None:
    stamp = stamp_in(folder)
    return in_utc(read_timestamp(stamp, course.config.Exchange.get("timezone", "UTC"))) if stamp else None


def doubt_about(error: BadTime, due: datetime | None) -> str:
    """Explains an unreadable time. Returns "" if only the zone is unknown, and the work is on time in every zone."""
    if not isinstance(error, UnknownZone):
        return f"timestamp.txt holds no time. Fix it or remove it. {error}"
    if due is None or error.clock + timedelta(hours=12) <= due:
        return ""
    return f"timestamp.txt may be late: {error} Or set c.Exchange.timezone, and grade with --force."


def _first_handed_in(
    course: Course, assignment: str, student: str, latest: datetime, history: dict[str, str]
) -> datetime:
    """Returns the earliest time at which the work under submitted/ was handed in, from its copies and `history`."""
    copies = []
    for copy in _copies(course, assignment, student):
        with suppress(OSError, BadTime):  # a copy that cannot be read shows nothing
            if (time := time_in(course, copy)) and time < latest:
                copies.append((time, copy))
    if not (copies or history) or not (work := _work_in(course.submitted(assignment, student))):
        return latest
    first = min(latest, datetime.fromisoformat(history[work])) if work in history else latest
    return next((time for time, copy in sorted(copies) if time < first and _work_in(copy) == work), first)


def _due(course: Course, assignment: str) -> datetime | None:
    with course.gradebook() as gradebook:
        due: datetime | None = gradebook.find_assignment(assignment).duedate
    return due


def _copies(course: Course, assignment: str, student: str) -> Iterator[Path]:
    yield from (course.root / REPLACED / assignment / student).glob("*")
    roots = [course.root / RECEIVED]
    if "collect" not in course.config.ExchangeFactory:  # a hub vouches only for the times in received/
        roots.append(Path(course.config.Exchange.get("root", Exchange.root.default_value)))
    for inbound in (root / course.coursedir.course_id / "inbound" for root in roots):
        with suppress(OSError):  # the exchange may be on another machine
            yield from _listing(inbound, inbound.stat().st_mtime_ns).get((student, assignment), [])


@lru_cache(maxsize=2)
def _listing(inbound: Path, _changed: int) -> dict[tuple[str, ...], list[Path]]:
    """Groups the exchange's folders, named STUDENT+ASSIGNMENT+TIME+KEY, by student and assignment."""
    copies = defaultdict(list)
    for entry in os.scandir(inbound):
        if entry.is_dir(follow_symlinks=False):
            copies[tuple(entry.name.rsplit("+", 3)[:2])].append(inbound / entry.name)
    return copies


def _work_in(folder: Path) -> str | None:
    """Hashes the work, ignoring a notebook's name, outputs and metadata. Returns None if a file cannot be read."""
    parts: set[str] = set()
    try:
        for path, content in files_in(folder):
            name = path.relative_to(folder)
            if content is None:
                return None
            if name.name not in NO_WORK and not any(part.startswith(".") for part in name.parts):
                parts.add(_text_of_cells(name, content) or f"{name.as_posix()} {hashlib.sha256(content).hexdigest()}")
    except OSError:
        return None
    return hashlib.sha256(json.dumps(sorted(parts - {"[]"})).encode()).hexdigest()


def _text_of_cells(name: Path, content: bytes) -> str | None:
    try:
        cells = parse_notebook(content, name.name).cells
    except ClinicError:
        return None
    return json.dumps([(cell.kind, cell.source.rstrip()) for cell in cells if cell.source.strip()])
