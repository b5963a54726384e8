"""Writes a markbook as CSV: plain, or for import into Canvas or Moodle. Where there is no mark, the cell is empty."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from nbgrader.api import Gradebook
from nbgrader.plugins import ExportPlugin

from gradclinic.classroom.course import Course
from gradclinic.classroom.lms.markbook import Markbook, open_markbook
from gradclinic.classroom.lms.students import Student
from gradclinic.common.files import write_atomically
from gradclinic.errors import ClinicError

Row = list[str | float | None]
NBGRADER_COLUMNS = (
    "assignment duedate timestamp student_id last_name first_name email "
    "raw_score late_submission_penalty score max_score"
)
MOODLE_KEYS = ("Username", "ID number", "Email address")
# A spreadsheet that is set to semicolons starts a new cell after each.
FORMULA_START = re.compile(r"""(^|;)(?=[\s"]*[=+\-@＝＋－＠])""")


def plain_rows(book: Markbook) -> Iterator[Row]:
    yield [*NBGRADER_COLUMNS.split(), "status", "cause", "code_score", "written_score", "task_score", "late", "note"]
    for sheet in book.sheets:
        for mark in sheet.marks:
            student = book.students[mark.student]
            scores: Row = [None, None, None]
            details: Row = [None, None, None, ""]
            if parts := mark.parts:
                scores = [parts.raw, parts.penalty, parts.total]
                details = [parts.code, parts.written, parts.task, parts.late]
            times = [str(sheet.duedate or ""), str(mark.timestamp or "")]
            person = [student.id, student.last_name, student.first_name, student.email]
            standing = [mark.status, mark.cause]
            yield [sheet.assignment, *times, *person, *scores, mark.max_score, *standing, *details, mark.note]


def canvas_rows(book: Markbook) -> Iterator[Row]:
    """Yields the rows for Canvas, which finds the first columns by their position."""
    yield ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", *(sheet.assignment for sheet in book.sheets)]
    yield ["Points Possible", "", "", "", "", *(sheet.max_score for sheet in book.sheets)]
    for student_id, scores in _scores(book).items():
        student = book.students[student_id]
        name = ", ".join(filter(None, [student.last_name, student.first_name])) or student.id
        yield [name, student.lms_user_id, student.sis_user_id, student.id, student.section, *scores]


def moodle_rows(book: Markbook) -> Iterator[Row]:
    yield [*MOODLE_KEYS, "First name", "Last name", *(sheet.assignment for sheet in book.sheets)]
    for student_id, scores in _scores(book).items():
        student = book.students[student_id]
        yield [*_moodle_keys(student), student.first_name, student.last_name, *scores]


def moodle_advice(book: Markbook) -> str:
    """Names a column that identifies everyone. Moodle uses only one, and stops at a user that it cannot find."""
    keys = [_moodle_keys(student) for student in book.students.values()]
    for index, column in enumerate(MOODLE_KEYS):
        if len({row[index].casefold() for row in keys} - {""}) == len(keys):
            return f"In Moodle's import, identify users by the column {column!r}."
    return f"None of the columns {', '.join(MOODLE_KEYS)} identifies everyone. Complete one before you upload."


def _moodle_keys(student: Student) -> list[str]:
    is_login = student.id != student.id_number and student.id_from != "email"
    return [student.username or student.id * is_login, student.id_number, student.email]


def write_csv(book: Markbook, form: str, path: Path) -> None:
    rows = {"plain": plain_rows, "canvas": canvas_rows, "moodle": moodle_rows}[form](book)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    write_atomically(path, text.getvalue().encode(errors="replace").decode())  # a folder's name may be no Unicode


class PlainExport(ExportPlugin):
    """Makes `nbgrader export` write what `gradclinic course export` writes."""

    def export(self, gradebook: Gradebook) -> None:
        app: Any = self.parent
        path, wanted = Path(self.to or "grades.csv"), set(map(str, self.student))
        try:
            book = open_markbook(Course(app.coursedir), [str(name) for name in self.assignment])
            if wanted:
                sheets = [replace(s, marks=[mark for mark in s.marks if mark.student in wanted]) for s in book.sheets]
                book = replace(book, sheets=sheets)
            write_csv(book, "plain", path)
        except (ClinicError, OSError) as error:
            app.fail("%s", error)
        self.log.info("Wrote %s", path)
        for note in book.notes():
            self.log.warning("%s", note)
        if troubled := book.count("needs attention"):
            self.log.warning("Need attention, and have no score: %d. See the column 'cause'.", troubled)


def _scores(book: Markbook) -> dict[str, Row]:
    columns = [{mark.student: mark.score for mark in sheet.marks} for sheet in book.sheets]
    return {student: [column.get(student) for column in columns] for student in book.students}


def _cell(value: str | float | None) -> str:
    """Formats one cell. A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, str):
        return FORMULA_START.sub(r"\1'", re.sub(r"[\x00-\x1f\x7f]+", " ", value))
    return "" if value is None else str(round(float(value), 6))
