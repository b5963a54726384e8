"""Takes a notebook, and returns a written answer's text. It goes by position too, as editors drop metadata."""

import re
from difflib import SequenceMatcher

from gradclinic.common.notebook import Notebook

MAX_CHARACTERS = 20_000
OFFER = re.compile(r"(?m)^#? ?solution\(.*")  # in a copy that was made for self-study


def written_answer(notebook: Notebook, release: Notebook, name: str) -> tuple[str, bool]:
    """Returns the answer's text, which may be empty, and whether it stood in its own cell."""
    given = [cell.source.strip() for cell in release.cells]
    theirs = [OFFER.sub("", cell.source).strip() for cell in notebook.cells]
    place = next(index for index, cell in enumerate(release.cells) if cell.grade_id == name)
    own = [index for index, cell in enumerate(notebook.cells) if cell.grade_id == name]

    blocks = SequenceMatcher(None, given, theirs, autojunk=False).get_matching_blocks()
    same = [(block.a + step, block.b + step) for block in blocks for step in range(block.size)]
    start = max((found for original, found in same if original < place), default=-1) + 1
    stop = min((found for original, found in same if original > place), default=len(theirs))
    written = [index for index in sorted({*own, *range(start, stop)}) if theirs[index] and theirs[index] not in given]
    if not written:  # rather show the marker a stray note than give an answer in the wrong place no points
        notes = (index for index, cell in enumerate(notebook.cells) if cell.kind != "code")
        written = [index for index in notes if theirs[index] and theirs[index] not in given]
    text = "\n\n".join(dict.fromkeys(theirs[index].replace(given[place], "").strip() for index in written))
    if len(text) > MAX_CHARACTERS:
        text = text[:MAX_CHARACTERS] + "\n[Cut here. The rest is in the submitted file.]"
    return text, set(written) <= set(own)
