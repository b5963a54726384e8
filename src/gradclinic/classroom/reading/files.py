"""Takes a submission's folder, and yields its files with their content. Nothing in the folder is changed."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gradclinic.common.notebook import MAX_MEGABYTES

MAX_FILES = 200
UNREADABLE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, RuntimeError, EOFError, OSError, ValueError)
BOOKKEEPING = {"timestamp.txt", "submission_secret.txt"}  # written by nbgrader's exchange
IGNORED_FOLDERS = {".ipynb_checkpoints", "__pycache__", "__MACOSX", "backups", "feedback", "checks", ".git", ".venv"}


def files_in(folder: Path) -> Iterator[tuple[Path, bytes | None]]:
    """Yields the files, shallow ones first, and follows no link. The content is None past the size limit."""
    room, waiting, count = MAX_MEGABYTES * 2**20, [folder], 0
    while waiting:
        for path in sorted(waiting.pop(0).iterdir(), key=lambda path: (path.suffix != ".ipynb", path)):
            if path.is_symlink() or path.name in IGNORED_FOLDERS:
                continue
            if path.is_dir():
                waiting.append(path)
            elif path.is_file():
                if (count := count + 1) > MAX_FILES:
                    return
                fits = (size := path.stat().st_size) <= room
                room -= size * fits
                yield path, path.read_bytes() if fits else None


def unpacked(folder: Path) -> Iterator[tuple[str, bytes | None]]:
    """Yields each file's name and content (None past a limit), with a zip's members in place of the zip."""
    for count, (path, content) in enumerate(files_in(folder), 1):
        name = path.relative_to(folder).as_posix().encode(errors="replace").decode()
        if count == MAX_FILES:
            yield f"what follows the first {MAX_FILES} files", None
        if name not in BOOKKEEPING and not path.name.startswith("._"):  # macOS adds those
            yield from (content and _members(name, content)) or [(name, content)]


def _members(name: str, content: bytes) -> list[tuple[str, bytes | None]]:
    """Returns the members of a zip. The list is empty if this is no zip, or if a member cannot be read."""
    if not (content.startswith(b"PK\x03\x04") and (name.lower().endswith(".zip") or b".ipynb" in content)):
        return []
    members: list[tuple[str, bytes | None]] = []
    with suppress(*UNREADABLE), zipfile.ZipFile(io.BytesIO(content)) as archive:
        room = MAX_MEGABYTES * 2**20
        for member in archive.infolist():
            parts = [part for part in member.filename.split("/") if part not in ("", ".", "..")]
            if member.is_dir() or IGNORED_FOLDERS & set(parts):
                continue
            if len(members) == MAX_FILES or (room := room - member.file_size) < 0:
                return [*members, (f"the rest of {name}", None)]
            with archive.open(member) as file:
                members.append(("/".join([name, *parts]), file.read(member.file_size)))
        return members
    return []
