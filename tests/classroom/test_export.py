import csv
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from lms import CANVAS_ROSTER, LESSON, OTHER, grade, hand_in, make_course, run
from nbgrader.plugins import CsvExportPlugin

from gradclinic.errors import ClinicError


def rows(path="grades.csv"):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.fixture
def course():
    course = make_course(CANVAS_ROSTER + '"Bo, Al",104,,al,B,,\n"Do, Cy",105,,cy,B,,\n')
    grade(course, "007", 8, 1.5, penalty=2)
    grade(course, "al", 0, 0)
    grade(course, "jmunoz", 6)
    grade(course, "zoe@example.edu", attention="It is cut short,\nat line 3.")
    return course


def test_plain_tells_a_zero_from_no_mark(course, capsys):
    assert run("export", "01") == 1
    assert [[row[3], *row[7:13]] for row in rows()] == [
        ["student_id", "raw_score", "late_submission_penalty", "score", "max_score", "status", "cause"],
        ["007", "9.5", "2.0", "7.5", "10.0", "graded", ""],
        ["al", "0.0", "0.0", "0.0", "10.0", "graded", ""],
        ["cy", "", "", "", "10.0", "missing", ""],
        ["jmunoz", "6.0", "0.0", "6.0", "10.0", "needs marking", ""],
        ["zoe@example.edu", "", "", "", "10.0", "needs attention", "It is cut short, at line 3."],
    ]
    assert "Graded: 2. Need marking: 1. Need attention: 1. Missing: 1." in capsys.readouterr().out


def test_plain_gives_the_parts_and_says_late(course, capsys):
    run("export", "01")
    assert [row[13:] for row in rows()[:4]] == [
        ["code_score", "written_score", "task_score", "late", "note"],
        ["8.0", "1.5", "0.0", "late by 12 h", ""],
        ["0.0", "0.0", "0.0", "", ""],
        ["", "", "", "", ""],
    ]
    assert "Late: 1." in capsys.readouterr().out


def test_without_the_secret_marks_are_exported_and_changed_work_is_still_noticed(course):
    run("export", "--output", "before.csv")
    (course.root / "secret.key").unlink()
    run("export")
    assert rows() == rows("before.csv")
    (course.submitted(LESSON, "al") / "more.py").touch()
    run("export")
    assert [row[11] for row in rows()[1:3]] == ["graded", "needs attention"]


def test_plain_agrees_with_nbgraders_own_export_where_there_is_a_mark(course):
    with course.gradebook() as gradebook:
        CsvExportPlugin(to="stock.csv", assignment=[LESSON], student=["007", "al"]).export(gradebook)
    run("export")
    assert sorted(row[:11] for row in rows()[:3]) == sorted(rows("stock.csv"))


def test_nbgrader_export_writes_the_same_file(course):
    run("export")
    subprocess.run([sys.executable, "-m", "nbgrader", "export", "--to", "theirs.csv"], check=True)
    assert Path("theirs.csv").read_bytes() == Path("grades.csv").read_bytes()
    assert len(rows()) == 1 + 2 * 5


def test_canvas_gets_its_own_ids_back_and_no_column_for_a_future_assignment(course):
    run("export", "--format", "canvas", "--output", "canvas.csv")
    assert rows("canvas.csv") == [
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", LESSON],
        ["Points Possible", "", "", "", "", "10.0"],
        ["Doe, Jane", "101", "0042", "007", "Section A", "7.5"],
        ["Bo, Al", "104", "", "al", "B", "0.0"],
        ["Do, Cy", "105", "", "cy", "B", ""],
        ["Muñoz Peña, José", "102", "0043", "jmunoz", "Section B", "6.0"],
        ["O'Neil, Zoë", "103", "0044", "zoe@example.edu", "Section A", ""],
    ]


def test_moodle_gets_each_of_its_keys():
    course = make_course(
        "Username,ID number,Email address,First name,Surname\njd,07,jd@example.edu,Jane,Doe\n,08,,Al,Bo"
    )
    grade(course, "jd", 0.1, 0.2)
    assert run("export", "1", OTHER, "--format", "moodle") == 0
    assert rows() == [
        ["Username", "ID number", "Email address", "First name", "Last name", LESSON, OTHER],
        ["", "08", "", "Al", "Bo", "", ""],
        ["jd", "07", "jd@example.edu", "Jane", "Doe", "0.3", ""],
    ]


def test_moodles_default_export_works_through_the_email_address(capsys):
    header = "First name,Last name,ID number,Institution,Department,Email address,Course total (Real)\n"
    course = make_course(header + "Jane,Doe,,,,jd@example.edu,-\nAl,Bo,08,,,al@example.edu,-")
    with zipfile.ZipFile("download.zip", "w") as archive:
        archive.writestr("Jane Doe_31_assignsubmission_file/a.ipynb", "{}")
    assert run("import", "2", "download.zip") == 0 and course.submitters(OTHER) == ["jd@example.edu"]
    grade(course, "jd@example.edu", 8, 1)
    Path("class.csv").write_text(
        header + "Jane,Doe,07,,,JD@example.edu,-\nAl,Bo,,,,al@example.edu,-\nCy,Do,,,,cy@example.edu,-"
    )
    run("roster", "class.csv")
    assert run("export", "1", "--format", "moodle") == 0
    assert rows()[1:] == [
        ["", "08", "al@example.edu", "Al", "Bo", ""],
        ["", "", "cy@example.edu", "Cy", "Do", ""],
        ["", "07", "JD@example.edu", "Jane", "Doe", "9.0"],
    ]
    assert "identify users by the column 'Email address'" in capsys.readouterr().out
    Path("class.csv").write_text("id,email\ncy,cy@example.edu")
    with pytest.raises(ClinicError, match="seems to be 'cy@example.edu'"):
        run("roster", "class.csv")


def test_a_submission_that_is_not_graded_yet_has_no_score_even_off_the_roster():
    hand_in(make_course(), "stranger")
    assert run("export", "01") == 1
    assert rows()[1][3:12] == ["stranger", "", "", "", "", "", "", "10.0", "needs attention"]


@pytest.mark.parametrize("form", ["plain", "canvas", "moodle"])
def test_no_text_becomes_a_formula(form):
    course = make_course()
    grade(course, "jd", attention="=1 \udc80")
    with course.gradebook() as gradebook:
        for n, text in enumerate(["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", "a;=1+1", "\n =1"]):
            gradebook.add_student(f"s{n}", first_name=text, last_name=text, email=text)
    run("export", "--format", form)
    cells = [piece.strip() for row in rows() for cell in row for piece in cell.split(";")]
    assert any(cell.startswith("'") for cell in cells)
    assert [cell for cell in cells if cell.startswith(tuple("=+-@"))] == []


@pytest.mark.parametrize("output", ["gradebook.db", "grades.xlsx", "nowhere/grades.csv"])
def test_a_slip_in_the_output_is_refused(output):
    make_course()
    with pytest.raises(ClinicError, match="--output"):
        run("export", "--output", output)
