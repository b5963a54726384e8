"""Takes a file that is not graded, and tells which answers it may hold. If those fail, the instructor decides."""

import html
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from gradclinic.checking.saved.answers import Submission
from gradclinic.common.notebook import MAX_MEGABYTES, Notebook
from gradclinic.errors import ClinicError

ARCHIVES = (".zip", ".rar", ".7z", ".gz", ".tgz", ".bz2", ".xz", ".tar")
DOCUMENTS = (".pdf", ".html", ".htm", ".doc", ".docx", ".odt", ".rtf", ".pages")
DEFINITION = re.compile(r"(?:def|class)\s+(\w+)\s*[(:]")
WRITING = (*DOCUMENTS, ".txt", ".md", ".tex", ".jpg", ".jpeg", ".png", ".heic")


@dataclass(frozen=True)
class Unread:
    name: str
    why: str  # a sentence
    text: str = ""
    is_sealed: bool = False  # it is meant to hold a notebook, and nothing can be seen of it
    is_document: bool = False
    may_hold_writing: bool = False

    @classmethod
    def file(cls, name: str, content: bytes | None, error: ClinicError | None) -> "Unread":
        path = PurePosixPath(name.lower())
        is_sealed = ".ipynb" in path.suffixes or path.suffix in ARCHIVES or not path.suffix and content is None
        if content is None:
            why = f"{name} is past the limit of {MAX_MEGABYTES} MB and 200 files for a submission."
            return cls(name, why, "", is_sealed or name.startswith("the rest of"), False, path.suffix in WRITING)
        if not content.strip():
            return cls(name, f"{name} is empty.")
        text = content.decode(json.detect_encoding(content), errors="replace")
        if path.suffix in (".html", ".htm"):
            text = html.unescape(re.sub(r"<[^<>]*>", "", text))
        is_sealed = is_sealed or bool(re.match(r'\s*\{\s*"(cells|nbformat|metadata)"', text) and '"cell_type"' in text)
        why = str(error) if is_sealed and path.suffix not in ARCHIVES else f"{name} is no notebook."
        may_hold_writing = path.suffix in WRITING and not path.name.startswith("requirements")
        return cls(name, why, text, is_sealed, path.suffix in DOCUMENTS, may_hold_writing)

    @classmethod
    def notebook(cls, name: str, notebook: Notebook, why: str) -> "Unread":
        has_text = any(cell.kind != "code" and cell.source.strip() for cell in notebook.cells)
        text = "\n".join(cell.source for cell in notebook.cells)
        return cls(name, why, text, may_hold_writing=has_text and "lesson" not in notebook.about)

    def may_hold(self, names: set[str], submission: Submission) -> bool:
        """Tells whether the file may have a version of one of these definitions that the graded notebook lacks."""
        if self.is_sealed:
            return True
        found = [match for match in DEFINITION.finditer(self.text) if match[1] in names]
        if not found or self._is_run_by(submission.notebook):
            return False
        known = tuple(_definitions(submission))
        return not all(_squeezed(self.text[m.start() : m.start() + 200_000]).startswith(known) for m in found[:100])

    def _is_run_by(self, notebook: Notebook) -> bool:
        path = PurePosixPath(self.name)
        module = re.escape(path.parent.name if path.stem == "__init__" else path.stem)
        use = re.compile(rf"(?m)^[ \t]*(import|from|%run)\b.*\b{module}\b")
        code = (cell.source for cell in notebook.cells if cell.kind == "code")
        return path.suffix in (".py", ".ipynb") and any(map(use.search, code))


def _definitions(submission: Submission) -> Iterator[str]:
    for statement in submission.statements():
        if statement.kind in ("definition", "broken"):
            yield _squeezed(re.sub(r"(?ms)\A@.*?^(?=def |class )", "", statement.source))


def _squeezed(text: str) -> str:
    """Removes spaces and escapes, since an exported script has a cell with a magic as one escaped string."""
    return re.sub(r"\\+[nt]|[\\\s]", "", text)
