"""Takes a submission's folder, chooses the notebook that counts, and returns its answers and the repairs made."""

import base64
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from gradclinic.checking.saved.answers import MAX_CELL_CHARACTERS, Answer, Submission
from gradclinic.checking.saved.second_try import Surroundings
from gradclinic.classroom.reading.files import unpacked
from gradclinic.classroom.reading.unread import Unread
from gradclinic.classroom.reading.written import written_answer
from gradclinic.common.notebook import Cell, Notebook, answer_to, parse_notebook
from gradclinic.errors import ClinicError

MAX_CELLS, MAX_CHARACTERS = 2000, 2_000_000


@dataclass
class Reading:
    attention: str = ""
    repairs: list[str] = field(default_factory=list)
    answers: dict[str, list[Answer]] = field(default_factory=dict)  # each exercise's versions
    written: dict[str, str] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)  # why a failed or blank answer might not be the student's
    submission: Submission | None = None
    file: str = ""
    beside: dict[str, bytes] = field(default_factory=dict)  # the other files

    def work(self) -> dict[str, str]:
        """Returns the code that the student added to the assignment, by exercise."""
        return {name: first.shown for name, (first, *_) in self.answers.items() if first.shown and not first.untouched}

    def surroundings(self, room: int, private: tuple[Path, ...]) -> Surroundings:
        """Returns the other files for the second try, the smallest first, up to `room` bytes in all."""
        files = {}
        for name, content in sorted(self.beside.items(), key=lambda item: len(item[1])):
            if (room := room - len(content)) >= 0:
                files[name] = base64.b64encode(content).decode()
        return Surroundings(files, str(PurePosixPath(self.file).parent), tuple(map(str, private)))


def read_submission(folder: Path, release: Notebook, assignment: str, handed_out: Path | None = None) -> Reading:
    """Reads one submission. Unchanged copies of the files in `handed_out`, the assignment's folder, hold no work."""
    files, given = dict(unpacked(folder)), dict(unpacked(handed_out)) if handed_out else {}
    expected = f"{assignment}.ipynb"
    readings: dict[str, Reading] = {}
    unread: list[Unread] = []
    for name, content in files.items():
        if name == expected or name not in given or given[name] != content:
            if isinstance(found := _open(name, content, release), Reading):
                readings[name] = found
            else:
                unread.append(found)

    worked = {name: reading for name, reading in readings.items() if reading.work()}
    if not readings or any(file.name == expected and (file.is_sealed or not worked) for file in unread):
        return Reading(" ".join(file.why for file in unread)[:1000] or "The submission holds no notebook.")
    if not worked and (hiding := [file for file in unread if file.is_sealed or file.is_document]):
        return Reading(" ".join(file.why for file in hiding)[:1000])
    if expected not in worked and len({tuple(reading.work().items()) for reading in worked.values()}) > 1:
        return Reading(f"{' and '.join(worked)} hold different work. Name the one that counts {expected}.")

    name = expected if expected in (worked or readings) else next(iter(worked or readings))
    chosen = readings.pop(name)
    chosen.repairs[:0] = [f"Graded {name}, in place of {expected}."] if name != expected else []
    chosen.beside = {other: content for other, content in files.items() if content is not None and other != name}
    for other, reading in readings.items():
        differing = reading.work().items() - chosen.work().items()
        chosen.doubts |= {exercise: f"{other} holds another version" for exercise, _ in differing}
        chosen.written = {key: text or reading.written[key] for key, text in chosen.written.items()}
    chosen.repairs += [f"{other} was not graded." for other in readings]
    for file in unread:
        _allow_for(file, chosen)
    return chosen


def _open(name: str, content: bytes | None, release: Notebook) -> Reading | Unread:
    try:
        notebook = parse_notebook(content or b"", name)
    except ClinicError as error:
        return Unread.file(name, content, error)
    reading = _read(notebook, release, name)
    return Unread.notebook(name, notebook, reading.attention) if reading.attention else reading


def _allow_for(file: Unread, reading: Reading) -> None:
    assert reading.submission is not None
    names = [
        name for name, (first, *_) in reading.answers.items() if file.may_hold({name, *first.uses}, reading.submission)
    ]
    if names or file.is_sealed or file.may_hold_writing:
        reading.repairs.append(f"{file.name} was not graded.")
        names += [name for name, text in reading.written.items() if not text]
        reading.doubts |= dict.fromkeys(names, f"{file.name} may hold it, and was not graded")


def _read(notebook: Notebook, release: Notebook, file: str) -> Reading:
    sizes = [len(cell.source) for cell in notebook.cells]
    if len(sizes) > MAX_CELLS or sum(size for size in sizes if size <= MAX_CELL_CHARACTERS) > MAX_CHARACTERS:
        return Reading(f"{file} has over {MAX_CELLS} cells or {MAX_CHARACTERS:,} characters of text and code.")
    submission = Submission(notebook, release)
    questions = [cell.grade_id for cell in release.cells if cell.nbgrader.get("solution")]
    exercises = list(dict.fromkeys(map(answer_to, release.exercises())))
    defined = [name for name in exercises if submission.defines(name)]
    lesson = release.about.get("lesson")
    checked = any(map(submission.checks_of, exercises))
    recognized = checked or (defined and "lesson" in notebook.about) or 2 * len(defined) > len(exercises)
    if notebook.about.get("lesson", lesson) != lesson or not recognized:
        return Reading(f"{file} is another notebook: it does not hold this lesson's exercises.")

    answers = {name: submission.versions(name) for name in exercises}
    reading = Reading(repairs=_changes(notebook, release), answers=answers, submission=submission, file=file)
    for name in (name for name in questions if name not in exercises):
        reading.written[name], in_place = written_answer(notebook, release, name)
        reading.repairs += [] if in_place else [f"{name}: not in its own cell; the text that was found is shown."]
        if "(attachment:" in reading.written[name]:
            reading.repairs.append(f"{name}: it has a pasted picture, which only the submitted file shows.")
    return reading


def _changes(notebook: Notebook, release: Notebook) -> list[str]:
    if not any(cell.grade_id for cell in notebook.cells):
        return ["The cells have lost their metadata."]
    changed: dict[str, list[str]] = {}
    for given in (cell for cell in release.cells if cell.grade_id):
        if change := _change(given, [cell for cell in notebook.cells if cell.grade_id == given.grade_id]):
            changed.setdefault(change, []).append(given.grade_id)
    return [f"{change}: {', '.join(names)}." for change, names in changed.items()]


def _change(given: Cell, copies: list[Cell]) -> str:
    if len(copies) != 1:
        return "Cells that are there several times" if copies else "Cells that are missing or unmarked"
    if not given.nbgrader.get("solution") and (copies[0].source, copies[0].tags) != (given.source, given.tags):
        return "Changed test cells, for which the assignment's were used"
    ours, theirs = ({**cell.nbgrader, "checksum": "", "cell_type": ""} for cell in (given, copies[0]))
    return "Cells whose metadata is not the assignment's" if ours != theirs else ""
