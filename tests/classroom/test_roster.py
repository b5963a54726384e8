import csv
import io
import random
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest
from lms import CANVAS_ROSTER, LESSON, grade, make_course, run

from gradclinic.classroom.lms import table
from gradclinic.classroom.lms.roster import read_roster
from gradclinic.classroom.lms.students import Student, load_students
from gradclinic.classroom.marks import marks_for
from gradclinic.errors import ClinicError


def read(content, encoding=None):
    Path("class.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_roster(Path("class.csv"), encoding).students.values())


def test_canvas_gives_logins_and_neither_points_possible_nor_the_test_student():
    assert list(load_students(make_course(CANVAS_ROSTER)).values()) == [
        Student("007", "Jane", "Doe", "", "101", "0042", "Section A"),
        Student("jmunoz", "José", "Muñoz Peña", "", "102", "0043", "Section B"),
        Student("zoe@example.edu", "Zoë", "O'Neil", "", "103", "0044", "Section A"),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,first_name,last_name,lms_user_id\njd,Jane,Doe,5", Student("jd", "Jane", "Doe", lms_user_id="5")),
        ("First name,Surname,ID number,Institution\nJane,Doe,0042,", Student("0042", "Jane", "Doe", id_number="0042")),
        ("ID number,Username\n0042,jd", Student("jd", id_number="0042", username="jd")),
        ("ID number,Username\n0042,", Student("0042", id_number="0042")),
        ("Username,ID number,Email\n,,jd@example.edu", Student("jd@example.edu", email="jd@example.edu")),
        ("First name,Surname,Email\nJ,D,jd@example.edu", Student("jd@example.edu", "J", "D", "jd@example.edu")),
        ("Vorname;Nachname;ID-Nummer\nJane;Doe;7", Student("7", "Jane", "Doe", id_number="7")),
        ("LastName,FirstName,ID,SIS Login ID\nDoe,Jane,5,jd", Student("jd", "Jane", "Doe", lms_user_id="5")),
        ('sep=;\n Student ID ; Full Name\n="007" ; "Doe, Jane" \nTotal;1', Student("007", "Jane", "Doe")),
        ('"Deep Learning", autumn\n\nLogin,"Last\nname"\njd,Doe', Student("jd", last_name="Doe", username="jd")),
        ("name,id\n----,--\nCount O’Neil,００７", Student("007", "Count", "O'Neil")),
        ("id\njd\nid\n# left in week 2", Student("jd")),
    ],
)
def test_headers_and_cells_as_they_are_typed(text, expected):
    assert read(text) == [expected]


@pytest.mark.parametrize("seed", range(40))
def test_however_a_list_is_saved_it_gives_the_same_students(seed):
    draw = random.Random(seed)
    names = ["José", "Zoë", "O'Neil", "Müller-Lüdenscheidt", "Doe, Jr.", 'Al "Bo"', "François", "Null"]
    students = [Student(f"{n:04}", draw.choice(names), draw.choice(names), f"s{n}@example.edu") for n in range(6)]
    fields = draw.sample(["id", "first_name", "last_name", "email"], 4)
    spell = draw.choice([str, str.upper, lambda field: f" {field.replace('_', ' ').title()} "])
    rows = [["Class list"], []] * draw.randrange(2) + [[*map(spell, fields)]]
    for student in students:
        rows += [[getattr(student, field) for field in fields]] + [[""] * draw.randrange(5)] * draw.randrange(2)
    text = io.StringIO()
    style = {"delimiter": draw.choice(",;\t|"), "lineterminator": draw.choice(["\n", "\r\n", "\r"])}
    csv.writer(text, quoting=draw.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]), **style).writerows(rows)
    encoding = draw.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252", "mac_roman"])
    assert read(text.getvalue().encode(encoding)) == students


def test_a_guessed_encoding_is_shown_and_can_be_overruled():
    assert read("id,name\nid1,Иван Петров".encode("cp1251"), "cp1251") == [Student("id1", "Иван", "Петров")]
    assert "--encoding" in read_roster(Path("class.csv")).notes[1]


def test_a_workbook_keeps_leading_zeros_and_has_one_roster():
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Class")
    for row in (["Autumn"], [], ["ID", "Name"], [7, "Jane Doe"], ["008", "Al Bo"], [], [12345678901.0, "Cy Do", "ok"]):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save("class.xlsx")
    students = read_roster(Path("class.xlsx")).students
    assert {row: student.id for row, student in students.items()} == {4: "007", 5: "008", 7: "12345678901"}
    book.copy_worksheet(sheet)
    book.save("class.xlsx")
    with pytest.raises(ClinicError, match="'Class' and 'Class Copy'"):
        read_roster(Path("class.xlsx"))


@pytest.mark.parametrize("login", ["../up", "a/b", "a\\b", "..", ".hidden", "*", "a b", "-rf", "NUL", "a.", "x" * 101])
def test_an_id_that_is_no_folder_name_is_refused(login):
    with pytest.raises(ClinicError, match="row 3: the id .* cannot be a folder's name"):
        read(f"id,name\nok,A\n{login},B")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\nid,name\njd,A\n\nJD,B", "row 5: the id 'jd' is also in row 3"),
        ("id,name\njd,A\n,B", "row 3: its 'id' is empty"),
        ("id,name\njd,Doe, Jane", "row 2: it has more cells"),
        ('id,name\njd,"Doe\nab,"Bo"\ncd,Do', "row 2: this is not CSV"),
        ("id,name\n1.23457E+11,A", "row 2: a spreadsheet has turned an id into"),
        ("id;name\n1.204.211;A", "row 2: a spreadsheet has turned an id into"),
        ("id,Student ID\njd,17", "row 2: the columns 'id' and 'Student ID' mean the same"),
        ("Student,ID,SIS Login ID\nA,1,a\nB,1,b", "row 3: the Canvas ID '1' is also in row 2"),
        ("Student,ID,Section\nPoints Possible,,\nA,1,x", "no column 'SIS Login ID'"),
        ("name,email\nA,a@example.edu", "no column of logins"),
        ("id,name\n", "no students"),
        ("", "It is empty"),
        (b"PK\x03\x04 cut short", "not a readable .xlsx"),
        (b"\xd0\xcf\x11\xe0", "old .xls"),
    ],
)
def test_a_bad_list_says_where_and_imports_nobody(content, message):
    course = make_course()
    Path("class.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(ClinicError, match=message):
        run("roster", "class.csv")
    assert load_students(course) == {}


def test_size_limits():
    with pytest.raises(ClinicError, match="limit of 10 MB"):
        read(b"x" * (table.MAX_MEGABYTES * 2**20 + 1))
    with pytest.raises(ClinicError, match="more than 20,000 rows"):
        read("id\n" + "a\n" * (table.MAX_ROWS + 1))


def test_a_second_list_updates_and_adds_and_drops_nothing(capsys):
    course = make_course(CANVAS_ROSTER)
    grade(course, "jmunoz", 8, 1)
    Path("class.csv").write_text("id,last_name,email\n007,Roe,jane@example.edu\nnew,Bo,")
    assert run("roster", "class.csv") == 0
    assert "1 added, 1 updated, 0 unchanged" in capsys.readouterr().out
    assert load_students(course)["007"] == Student("007", "Jane", "Roe", "jane@example.edu", "101", "0042", "Section A")
    assert [mark.score for mark in marks_for(course, LESSON)] == [None, 9, None, None]


@pytest.mark.parametrize(("row", "twin"), [("7,", "007"), ("JMunoz,", "jmunoz"), ("jose,102", "jmunoz")])
def test_a_known_student_under_another_id_is_refused(row, twin):
    course = make_course(CANVAS_ROSTER)
    Path("class.csv").write_text(f"id,lms_user_id\nnew,\n{row}")
    with pytest.raises(ClinicError, match=f"row 3: .* seems to be '{twin}'"):
        run("roster", "class.csv")
    assert "new" not in load_students(course)


def test_the_commands_never_load_torch():
    modules = ", ".join(f"gradclinic.classroom.lms.{name}" for name in ("roster", "download", "export", "report"))
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"], check=True)
