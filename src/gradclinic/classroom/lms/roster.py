"""Turns a class list (nbgrader's columns, or a Canvas or Moodle export) into students. One bad row stops it all."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from gradclinic.classroom.course import Course
from gradclinic.classroom.lms.students import Student, letters_of, load_students, save_students
from gradclinic.classroom.lms.table import Table, read_table
from gradclinic.errors import ClinicError

SPELLINGS = {  # as `letters_of` leaves them; with some German, French and Spanish
    "sis_login_id": "sisloginid",
    "username": "username login loginid loginname netid anmeldename benutzername nomdutilisateur nombredeusuario",
    "id": "id studentid userid",
    "id_number": "idnumber studentnumber studentno idnummer matrikelnummer numerodidentification numerodeid",
    "first_name": "firstname first firstnames givenname givennames forename vorname prenom",
    "last_name": "lastname last surname familyname nachname nomdefamille nom apellidos",
    "name": "student name fullname studentname nombre",
    "email": "email emailaddress mail emailadresse adressedecourriel direcciondecorreo",
    "lms_user_id": "lmsuserid canvasid canvasuserid",
    "sis_user_id": "sisuserid",
    "section": "section",
}
FIELDS = {spelling: field for field, spellings in SPELLINGS.items() for spelling in spellings.split()}
LOGINS = ("sis_login_id", "username", "id", "id_number")  # the first that the file has gives the id
STAND_INS = {"username": ("id_number", "email"), "id_number": ("email",)}  # for a blank; Moodle needs no ID number
UNIQUE = {"lms_user_id": "Canvas ID", "sis_user_id": "SIS User ID", "id_number": "ID number"}
PLACEHOLDERS = {"-", "–", "—", "n/a", "#n/a", "NULL", "NaN"}
SAFE_ID = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))\w[\w.@'+-]*(?<!\.)", re.IGNORECASE)  # on Windows too
MAX_ID_BYTES, MAX_TEXT = 100, 128  # the gradebook's columns hold 128 characters

Entry = dict[str, str]  # a row's filled cells, by field


@dataclass(frozen=True)
class Roster:
    students: dict[int, Student]  # by row
    notes: list[str]


@dataclass(frozen=True)
class Enrolment:
    added: list[str]
    updated: list[str]
    unchanged: list[str]
    absent: list[str]  # in the course, but not in this file
    notes: list[str]


class _BadRow(Exception):
    def at(self, path: Path, number: int) -> ClinicError:
        return ClinicError(f"{path}, row {number}: {self} Nothing was imported.")


def enrol(course: Course, path: Path, encoding: str | None = None) -> Enrolment:
    roster, known = read_roster(path, encoding), load_students(course)
    roster = _under_known_ids(roster, known)
    listed = {student.id for student in roster.students.values()}
    absent = {key: student for key, student in known.items() if key not in listed}
    # Under a second id, a student's marks would be split between the two.
    owners = {key: student for student in absent.values() for key in _keys_of(student)}
    owners |= {("id", student.id.lstrip("0")): student for student in absent.values() if student.id.isdecimal()}
    owners |= {("email", student.email.casefold()): student for student in absent.values() if student.id_from}
    for number, student in roster.students.items():
        keys = [*_keys_of(student), ("id", student.id.lstrip("0")), ("email", student.email.casefold())]
        if student.id not in known and (twin := next((owners[key] for key in keys if key in owners), None)):
            problem = f"{student.id!r} seems to be {twin.id!r}, who is in the course already. Use that id in the file."
            raise _BadRow(problem).at(path, number)

    students = [known.get(student.id, student).updated_by(student) for student in roster.students.values()]
    save_students(course, students)
    return Enrolment(
        added=[student.id for student in students if student.id not in known],
        updated=[student.id for student in students if known.get(student.id, student) != student],
        unchanged=[student.id for student in students if known.get(student.id) == student],
        absent=sorted(absent),
        notes=roster.notes,
    )


def _under_known_ids(roster: Roster, known: dict[str, Student]) -> Roster:
    """Gives students their earlier ids, where a later list from Moodle fills in or leaves out an ID number."""
    listed = {student.id for student in roster.students.values()}
    by_email = defaultdict(list)
    for student in known.values():
        if student.email and student.id not in listed:
            by_email[student.email.casefold()].append(student)
    students = dict(roster.students)
    for number, student in roster.students.items():
        twins = by_email[student.email.casefold()]
        if student.id in known:
            students[number] = replace(student, id_from="")  # it stays what it was
        elif len(twins) == 1 and (student.id_from or (twins[0].id_from and student.id == student.id_number)):
            students[number] = replace(student, id=twins.pop().id, id_from="")
    return Roster(students, roster.notes)


def read_roster(path: Path, encoding: str | None = None) -> Roster:
    table = read_table(path, lambda cells: len(set(_fields(cells)) - {""}), encoding)
    fields = _fields(table.header)
    login = _login_field(path, table, fields)
    column = table.header[fields.index(login)]
    notes = [f"The ids are from the column {column!r}.", *filter(None, [table.note])]
    students: dict[int, Student] = {}
    rows_by_key: dict[tuple[str, str], int] = {}
    for number, cells in table.rows:
        if _fields(cells[: len(fields)]) == fields:  # the header again, where two lists were joined
            continue
        if _is_remark(cells):
            notes.append(f"Row {number} is left out as a remark: {next(filter(None, cells))[:60]!r}.")
            continue
        try:
            entry = _entry(table.header, fields, cells)
            if login == "sis_login_id" and _is_canvas_extra(entry):
                if "id" in entry:
                    notes.append(f"Row {number} is left out as Canvas's test student.")
                continue
            students[number] = _student(entry, login, column)
            for kind, value in _keys_of(students[number]):
                if (first := rows_by_key.setdefault((kind, value), number)) != number:
                    raise _BadRow(f"the {kind} {value!r} is also in row {first}. Remove or correct one of the two.")
        except _BadRow as problem:
            raise problem.at(path, number) from None
    if not students:
        raise ClinicError(f"{path} has a header but no students. Add a row for each.")
    if login != "email" and (count := sum(bool(student.id_from) for student in students.values())):
        notes.append(f"Rows in which that is empty, and the id is the e-mail address: {count}.")
    return Roster(students, notes)


def _fields(header: list[str]) -> list[str]:
    return [FIELDS.get(letters_of(cell), "") for cell in header]


def _login_field(path: Path, table: Table, fields: list[str]) -> str:
    from_canvas = "sis_user_id" in fields or any(
        letters_of(cells[0]) == "pointspossible" for _, cells in table.rows[:3]
    )
    if from_canvas and not {"sis_login_id", "username"} & set(fields):
        raise ClinicError(f"{path} is from Canvas, but has no column 'SIS Login ID'. Export it again with that column.")
    for field in LOGINS:
        if field in fields:
            return field
    if {"first_name", "last_name", "email"} <= set(fields):  # a Moodle site can leave out the ID number
        return "email"
    found = f"The likeliest header is {', '.join(table.header)[:100]!r}." if table.header else "It is empty."
    raise ClinicError(f"{path} has no column of logins. {found} Name one id, Username, SIS Login ID or ID number.")


def _is_remark(cells: list[str]) -> bool:
    """Tells whether a row is a comment, or a count of the students."""
    first, *others = filter(None, cells)
    counting = r"(grand )?(total|count)[\d :]*(students)?[\d :]*|\d+ (students|rows|records)"
    is_count = re.fullmatch(counting, first, re.IGNORECASE) and not any(map(str.isalpha, "".join(others)))
    return bool(is_count) or first.startswith("# ")


def _entry(header: list[str], fields: list[str], cells: list[str]) -> Entry:
    if any(cells[len(header) :]):
        raise _BadRow("it has more cells than the header. Put quotation marks around a name that holds a comma.")
    entry: Entry = {}
    for title, field, cell in zip(header, fields, cells, strict=False):
        is_key = field in LOGINS or field in UNIQUE  # those may have been typed in full-width digits
        value = _unwrapped(unicodedata.normalize("NFKC", cell) if is_key else cell)
        if field and value and value not in PLACEHOLDERS and entry.setdefault(field, value) != value:
            other = header[fields.index(field)]
            raise _BadRow(f"the columns {other!r} and {title!r} mean the same, but differ. Rename or remove one.")
    return entry


def _unwrapped(cell: str) -> str:
    """Undoes the ways of keeping a number as text (="007", '007), and of turning it into a float (7.0)."""
    match = re.fullmatch(r'="(.*)"|\'(\d+)|(\d+)\.0', cell)
    return "".join(match.groups("")) if match else cell


def _is_canvas_extra(entry: Entry) -> bool:
    """Recognises Canvas's rows for posting policies and points possible, and its test student under any name."""
    name = letters_of(entry.get("name", "") + entry.get("last_name", "") + entry.get("first_name", ""))
    made_up_login = re.fullmatch(r"[0-9a-f]{40}", entry.get("sis_login_id", "")) and "sis_user_id" not in entry
    return not entry or name in ("pointspossible", "studenttest", "teststudent") or bool(made_up_login)


def _student(entry: Entry, login: str, column: str) -> Student:
    source = next((field for field in (login, *STAND_INS.get(login, ())) if field in entry), "")
    if not (student_id := entry.get(source)):
        raise _BadRow(f"its {column!r} is empty. Fill in the student's login, or remove the row.")
    if not SAFE_ID.fullmatch(student_id) or len(student_id.encode()) > MAX_ID_BYTES:
        raise _BadRow(
            f"the id {student_id[:60]!r} cannot be a folder's name. "
            f"Use up to {MAX_ID_BYTES} letters, digits and _ . @ ' + -, with a letter or digit at each end."
        )
    if login == "sis_login_id" and "id" in entry:
        entry["lms_user_id"] = entry["id"]
    for number in (student_id, *(entry.get(field, "") for field in UNIQUE)):
        if re.fullmatch(r"\d([.,]\d+)?e\+\d+|\d{1,3}([.,']\d{3})+", number, re.IGNORECASE):
            raise _BadRow(f"a spreadsheet has turned an id into {number}. Use the export as it was downloaded.")
    first_name, last_name = _names(entry)
    if max(map(len, (first_name, last_name, entry.get("email", ""), entry.get("lms_user_id", "")))) > MAX_TEXT:
        raise _BadRow(f"a name, address or number is longer than {MAX_TEXT} characters. Shorten it.")
    others = {field: entry.get(field, "") for field in ("email", "section", "username", *UNIQUE)}
    return Student(student_id, first_name, last_name, **others, id_from="email" if source == "email" else "")


def _names(entry: Entry) -> tuple[str, str]:
    name = entry.get("name", "")
    if "first_name" in entry or "last_name" in entry:  # beside one of those, "Name" holds the other
        first, last = entry.get("first_name", ""), entry.get("last_name", "")
        rest = name.replace(first or last, "", 1).strip(" ,") if (first or last) in name.split() else name
        return first or rest, last or rest
    if "," in name:
        last, _, first = name.partition(",")
    else:
        first, _, last = name.rpartition(" ")
    return first.strip(), last.strip()


def _keys_of(student: Student) -> list[tuple[str, str]]:
    """Returns the values that no two students can share. Ids ignore case, as folders do on macOS and Windows."""
    numbers = [(label, value) for field, label in UNIQUE.items() if (value := getattr(student, field))]
    return [("id", student.id.casefold()), *numbers]
