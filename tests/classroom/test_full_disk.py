"""A gradebook or a file that cannot be written: one line, exit 2, and nothing lost."""

import errno
import os
import sqlite3
from pathlib import Path

import pytest
from lms import CANVAS_ROSTER, grade, make_course
from sqlalchemy import event
from sqlalchemy.pool import Pool

from gradclinic.classroom.setup import create_course
from gradclinic.cli import main
from gradclinic.content import find_lesson


@pytest.fixture
def course():
    course = make_course(CANVAS_ROSTER)
    grade(course, "007", 8, 1)
    Path("more.csv").write_text("id\n" + "\n".join(f"s{n}" for n in range(500)))
    return course


@pytest.fixture
def limit_sqlite():
    """SQLite's own settings give the errors of a full or read-only disk."""
    pragmas = []

    def apply(connection: sqlite3.Connection, _):
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}")

    event.listen(Pool, "connect", apply)
    yield pragmas.append
    event.remove(Pool, "connect", apply)


def refusal(capsys, *words):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = files()
    capsys.readouterr()
    assert main(["course", *words]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert files() == before
    return line


def test_a_full_gradebook(course, limit_sqlite, capsys):
    limit_sqlite("max_page_count = 1")
    assert "disk is full" in refusal(capsys, "roster", "more.csv")
    assert "disk is full" in refusal(capsys, "init", "another")


def test_a_read_only_gradebook_refuses_changes_and_still_exports(course, limit_sqlite, capsys):
    limit_sqlite("query_only = 1")
    assert "readonly" in refusal(capsys, "due", "1", "2031-01-01 12:00 UTC")
    assert main(["course", "export"]) == 0


@pytest.mark.parametrize("command", ["export", "report"])
def test_a_damaged_gradebook(course, capsys, command):
    Path("gradebook.db").write_text("not a database " * 100)
    assert "not a database" in refusal(capsys, command)


@pytest.mark.parametrize("words", [["export"], ["report"], ["roster", "more.csv"]])
def test_a_file_that_does_not_fit_leaves_the_old_one(course, capsys, monkeypatch, words):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    main(["course", "export"])
    monkeypatch.setattr(os, "fsync", fail)
    assert "No space left on device: '" in refusal(capsys, *words)


def test_a_failure_inside_nbgraders_generator(limit_sqlite, capsys, caplog):
    create_course(Path.cwd(), [find_lesson("00")])
    limit_sqlite("query_only = 1")
    capsys.readouterr()
    assert main(["course", "update", "00"]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "readonly" in line and not any(record.exc_info for record in caplog.records)
