"""Copies submissions out of the folder that students can write to, trusting only what the system records.

nbgrader would take the student's name and the time from the folder's name, and follow its links with the grader's
rights. Here the name comes from the files' owner, and the time from when they last changed, which only root can set.
"""

import hashlib
import os
import pwd
import secrets
import stat
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gradclinic.classroom.course import RECEIVED
from gradclinic.hub.state import Hub

MAX_FILES, MAX_BYTES = 500, 200 * 2**20
SECRET, TIMESTAMP = "submission_secret.txt", "timestamp.txt"


def receive(coursedir: Any) -> list[str]:
    """Takes in every new submission, once. Returns what was refused."""
    hub = Hub(Path(coursedir.root))
    settings = hub.load()
    uids = {entry.pw_name: entry.pw_uid for entry in pwd.getpwall()}
    students = {uids.get(settings.account(student)): student for student in settings.having("student", "dropped")}
    received = hub.course / RECEIVED / coursedir.course_id / "inbound"  # laid out as an exchange
    received.mkdir(parents=True, exist_ok=True)
    seen = {path.name.rpartition("+")[2] for path in received.iterdir()}
    refusals = []
    for entry in sorted((hub.exchange / coursedir.course_id / "inbound").glob("*")):
        key = hashlib.sha256(os.fsencode(entry.name)).hexdigest()[:20]
        try:
            if key not in seen:
                refusals += _take(entry, students, received, key)
        except (OSError, ValueError) as error:
            refusals.append(f"{entry.name!r} is not collected: {error}")
    return refusals


def _take(entry: Path, students: dict[int | None, str], received: Path, key: str) -> list[str]:
    status, parts = entry.lstat(), entry.name.rsplit("+", 3)
    if status.st_uid not in students:
        raise ValueError("it was not handed in by a student")
    student = students[status.st_uid]
    if len(parts) < 4 or not stat.S_ISDIR(status.st_mode):
        raise ValueError(f"{student} did not make it with nbgrader's submit")
    if not status.st_mode & stat.S_IWOTH:  # nbgrader's last step
        raise ValueError(f"{student} is still handing it in, or was interrupted")
    with tempfile.TemporaryDirectory(dir=received.parent) as scratch:
        copy = Path(scratch) / "copy"
        changed, left_out = _copy_own_files(entry, copy, status.st_uid)
        timestamp = datetime.fromtimestamp(changed, UTC).strftime("%Y-%m-%d %H:%M:%S.%f UTC")
        (copy / TIMESTAMP).write_text(timestamp)
        if not ((copy / SECRET).is_file() and (copy / SECRET).read_bytes().isascii()):
            (copy / SECRET).write_text(secrets.token_hex(64))  # else release_feedback would stop for everyone
        copy.rename(received / f"{student}+{parts[1]}+{timestamp}+{key}")
    return [f"{name!r} is left out: it is not a plain file of {student}'s own" for name in left_out]


def _copy_own_files(entry: Path, copy: Path, uid: int) -> tuple[float, list[str]]:
    """Copies the files that `uid` owns. It uses open descriptors, so a file cannot become a link after its check."""
    changed, count, size, left_out = 0.0, 0, 0, []
    for folder, folders, names, descriptor in os.fwalk(entry):
        if (count := count + len(folders) + len(names)) > MAX_FILES:
            raise ValueError(f"it has over {MAX_FILES} files")
        target = copy / Path(folder).relative_to(entry)
        target.mkdir()
        for name in names:
            if not stat.S_ISREG(os.stat(name, dir_fd=descriptor, follow_symlinks=False).st_mode):
                left_out.append(name)
                continue
            with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor), "rb") as file:
                status = os.fstat(file.fileno())
                if status.st_uid != uid or not stat.S_ISREG(status.st_mode):
                    left_out.append(name)
                    continue
                if (size := size + status.st_size) > MAX_BYTES:
                    raise ValueError(f"it is over {MAX_BYTES // 2**20} MB")
                (target / name).write_bytes(file.read(status.st_size))
                changed = max(changed, os.fstat(file.fileno()).st_ctime)
        changed = max(changed, os.fstat(descriptor).st_ctime)
    return changed, left_out
