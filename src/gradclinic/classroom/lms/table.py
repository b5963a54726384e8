"""Takes a CSV or xlsx file, and returns its header and rows. It finds the encoding, the separator and the header."""

import codecs
import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from gradclinic.errors import ClinicError

MAX_MEGABYTES, MAX_UNPACKED_MEGABYTES, MAX_ROWS, MAX_COLUMNS, HEADER_WITHIN = 10, 50, 20_000, 1000, 50
SEPARATORS = ",;\t|"
BYTE_ORDER_MARKS = {  # UTF-32's first: one of them starts like UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\u00ad\u202a\u202c\x1a"))

Row = tuple[int, list[str]]  # its number as an editor or a spreadsheet shows it, and its cells
HeaderScore = Callable[[list[str]], int]  # how many of a row's cells are known column names


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[Row]  # none is blank
    note: str = ""  # what had to be assumed


def read_table(path: Path, score: HeaderScore, encoding: str | None = None) -> Table:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_MEGABYTES * 2**20 + 1)
    except OSError as error:
        raise ClinicError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(data) > MAX_MEGABYTES * 2**20:
        raise ClinicError(f"{path} is over the limit of {MAX_MEGABYTES} MB. Save it without the columns of grades.")
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise ClinicError(f"{path} is an old .xls file, or has a password. Save it as .xlsx or CSV, without one.")
    if data.startswith(b"PK\x03\x04"):
        return _from_workbook(path, data, score)
    text, note = _decode(path, data, encoding)
    return _table(path, _csv_rows(path, text, score), note)


def _table(path: Path, rows: Iterator[Row], note: str = "") -> Table:
    """Makes a table of the rows that are not blank. A row without a letter or digit counts as blank."""
    filled = list(islice((row for row in rows if any(map(str.isalnum, "".join(row[1])))), MAX_ROWS + 2))
    if len(filled) > MAX_ROWS + 1:
        raise ClinicError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit. Split it.")
    return Table(filled[0][1] if filled else [], filled[1:], note)


def _tidy(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFC", cell.translate(INVISIBLE).replace("’", "'")).split())


def _decode(path: Path, data: bytes, encoding: str | None) -> tuple[str, str]:
    encoding = encoding or next((name for mark, name in BYTE_ORDER_MARKS.items() if data.startswith(mark)), None)
    if not encoding and b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        return data.decode(encoding or "utf-8").lstrip("\ufeff"), ""
    except LookupError as error:
        raise ClinicError(f"There is no encoding {encoding!r}. Try one such as cp1250 or shift_jis.") from error
    except UnicodeError as error:
        if encoding:
            raise ClinicError(f"{path} is not {encoding} text. Save it as CSV UTF-8 or as .xlsx.") from error
    # Nothing in the bytes names an 8-bit encoding, so take the one that spells likely names, and show one.
    # chardet and charset-normalizer are made for prose, and misread such lists: "Müller" in cp1252 as "M¸ller".
    readings = {name: data.decode(name, "replace") for name in ("cp1252", "mac_roman", "cp850")}
    name, text = min(readings.items(), key=lambda reading: _oddities(reading[1]))
    sample = next((word for word in re.split(r'[\s,;|"]', text) if not word.isascii()), "")[:40]
    return text, f"The file is not UTF-8. As {name} it spells {sample!r}; if that is wrong, run again with --encoding."


def _oddities(text: str) -> int:
    """Counts symbols, and capitals inside a word."""
    pairs = re.findall(r"(?=(.)([^\x00-\x7f’\xa0]))", text[:200_000], re.DOTALL)
    return sum(not char.isalpha() or char in "ªºµƒˆ" or (char.isupper() and before.islower()) for before, char in pairs)


def _csv_rows(path: Path, text: str, score: HeaderScore) -> Iterator[Row]:
    """Finds the likeliest header and separator, and yields the rows from the header on."""
    lines = io.StringIO(text, newline=None).readlines()
    starts = [(start, separator) for start in range(min(len(lines), HEADER_WITHIN)) for separator in SEPARATORS]

    def likelihood(choice: tuple[int, str]) -> int:
        start, separator = choice
        try:
            cells = next(csv.reader(lines[start : start + 20], delimiter=separator, skipinitialspace=True), [])
        except csv.Error:
            return 0
        return score([_tidy(cell) for cell in cells[:MAX_COLUMNS]])

    start, separator = max(starts, key=likelihood, default=(0, ","))
    padded_quote = re.compile(rf'" +(?=[{separator}]|$)')
    # Strict, because a quote that is never closed would swallow the students after it.
    reader = csv.reader(
        (padded_quote.sub('"', line) for line in lines[start:]), delimiter=separator, skipinitialspace=True, strict=True
    )
    number = start + 1
    try:
        for cells in reader:
            yield number, [_tidy(cell) for cell in cells]
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise ClinicError(f"{path}, row {number}: this is not CSV ({error}). Check its quotation marks.") from error


def _from_workbook(path: Path, data: bytes, score: HeaderScore) -> Table:
    import openpyxl

    tables = {}
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_MEGABYTES * 2**20:
                raise ClinicError(f"{path} unpacks to over {MAX_UNPACKED_MEGABYTES} MB. Save the roster's sheet alone.")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that do not matter here
            for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    tables[sheet.title] = _from_sheet(path, sheet, score)
    except ClinicError:
        raise
    except Exception as error:  # openpyxl has no error class of its own for a damaged file
        raise ClinicError(f"{path} is not a readable .xlsx workbook. Save it again as .xlsx or CSV.") from error
    scores = {title: score(table.header) if table.rows else 0 for title, table in tables.items()}
    # A cover sheet may well have one cell that reads like a column's name.
    rosters = [title for title in tables if scores[title] >= min(2, max(1, *scores.values()))]
    if len(rosters) > 1:
        names = " and ".join(map(repr, rosters))
        raise ClinicError(f"{path} lists people on the sheets {names}. Save each roster as a file of its own.")
    return tables[rosters[0]] if rosters else next(iter(tables.values()), Table([], []))


def _from_sheet(path: Path, sheet: Any, score: HeaderScore) -> Table:
    sheet.reset_dimensions()  # some programs state a wrong size, which would cut rows off
    rows = [(number, [_shown(cell) for cell in row[:MAX_COLUMNS]]) for number, row in enumerate(sheet.iter_rows(), 1)]
    start = max(range(min(len(rows), HEADER_WITHIN)), key=lambda index: score(rows[index][1]), default=0)
    table = _table(path, iter(rows[start:]))
    # Unlike in CSV, a cell beyond the last column is a remark and cannot have shifted the others.
    return Table(table.header, [(number, cells[: len(table.header)]) for number, cells in table.rows])


def _shown(cell: Any) -> str:
    """Returns a cell's text as a spreadsheet shows it: the number 7 in the format 000 is the id 007."""
    value = cell.value
    if type(value) in (int, float) and abs(value) < 1e15 and value == int(value):
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if value is None else _tidy(str(value))
