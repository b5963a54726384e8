import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

import pytest
from classes import configured, nbgrader
from lms import DUE, LESSON, grade, make_course

from gradclinic.classroom.times import MEANINGS, BadTime, in_utc, read_due_date, read_timestamp
from gradclinic.cli import main

CONFIGURE = "from gradclinic.classroom.plugins import configure; configure(c)"
SPELLINGS = {
    "2030-02-02 04:59": [
        "2030-02-01 23:59 America/New_York",
        "2030-02-01 11:59 PM america/new_york",
        "2030-02-01 11:59pm ET",
        "2030-02-01 11:59 p.m. est",
        "2030-02-01 23:59 -0500",
        "2030-02-01 23:59:00.000 -05:00",
        "2030-02-01 23:59 −05",
        "2030-02-01 23:59 UTC-5",
        "2030-02-01 11:59PM GMT - 5:00",
        "2030-02-01 23:59 (UTC-05:00)",
        "2030-02-01T23:59-05:00",
        "2030-02-01T23:59:00-05:00[America/New_York]",
        "20300201T235900-0500",
        "2030/2/1 23:59 Etc/GMT+5",
        "Fri, 01 Feb 2030 23:59:00 -0500 (EST)",
        "Fri Feb  1 23:59:00 EST 2030",
        "February 1st, 2030 at 11:59 PM EST",
        "23:59 EST, 01-Feb-2030",
        "23:59 2030-02-01 US/Eastern",
        "2030-02-01 20:59 PST",
        "2030-02-01 22:59 -0600 CST",
        "2030-02-02 10:29 UTC+5:30",
        "2030-02-02 10:44 +0545",
        "02/02/2030 05:59 CET",
        "2030-02-02T04:59Z",
        "2030-02-02\u00a004:59 UTC",
        "2030-02-01 16:59 AoE",
    ],
    "2030-07-14 00:00": ["13/07/2030 5pm PDT", "07/13/2030 17:00 PT", "13.07.2030 noon AoE", "2030-07-14 12:00 AM UTC"],
    "2030-11-03 06:30": ["2030-11-03 01:30 EST", "2030-11-03 01:30 -05:00 America/New_York"],
}


@pytest.mark.parametrize("text, utc", [(text, utc) for utc, texts in SPELLINGS.items() for text in texts])
def test_a_time_is_read_with_its_zone(text, utc):
    assert in_utc(read_due_date(text)) == in_utc(read_timestamp(text)) == datetime.fromisoformat(utc)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("2030-02-01 23:59", "no time zone"),
        ("2030-02-01 11:59 PM", "no time zone"),
        ("2030-02-01 UTC", "no time of day"),
        ("2030-02-01 +05:00", "no time of day"),
        ("2030-02-01 midnight UTC", "no time of day"),
        ("2030-02-01 23.59 UTC", "no time of day"),
        ("01/02/2030 23:59 UTC", "02 January or 01 February"),
        ("23:59 1.2.2030 UTC", "02 January or 01 February"),
        ("2030-02-01 23:59 CST", "'CST' does not name one"),
        ("2030-02-01 23:59 IST", "'IST' does not name one"),
        ("2030-07-01 23:59 BST", "'BST' does not name one"),
        ("2030-02-01 23:59 America/Nowhere", "does not name one"),
        ("2030-07-01 23:59 PST", "is on PDT, not PST.*UTC-08:00"),
        ("2030-02-01 23:59 CEST", "is on CET, not CEST"),
        ("2030-03-10 02:30 America/New_York", "skip 02:30"),
        ("2030-11-03 01:30 America/New_York", "comes twice.*UTC-04:00 or UTC-05:00"),
        ("2030-02-01 23:59 +0100 EST", "two time zones"),
        ("2030-02-01 23:59 +2500", "No place has"),
        ("Monday 2030-02-01 23:59 UTC", "is a Friday"),
        *((text, "not a whole date") for text in ("23:59 UTC", "Feb 1 23:59 UTC", "Feb 2030 23:59 UTC")),
        *((f"{date} 23:59 UTC", "not a whole date") for date in ("13/2/30", "2030-02-30", "2030-13-02", "tomorrow")),
        *((f"2030-02-01 {rest}", "not a whole date") for rest in ("24:00 UTC", "23:59 UTC+5.5", "13:00 AM UTC")),
    ],
)
def test_what_is_ambiguous_is_refused(text, cause):
    with pytest.raises(BadTime, match=cause):
        read_due_date(text)


def test_whatever_an_exchange_writes_in_any_zone_is_read_back():
    draw = random.Random(1)
    for name in draw.sample(sorted(available_timezones() - {"localtime", "Factory"}), 300):
        time = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=draw.uniform(0, 365 * 86400))
        local = time.astimezone(ZoneInfo(name))
        assert read_timestamp(f"{local:%Y-%m-%d %H:%M:%S.%f %Z}", home=name) == time, name
        assert read_timestamp(f"{local:%Y-%m-%d %H:%M:%S.%f %z}") == read_timestamp(local.isoformat()) == time, name


def test_each_abbreviation_is_an_offset_of_its_place():
    for name, (place, hours) in MEANINGS.items():
        offsets = {datetime(2025, month, 15, tzinfo=ZoneInfo(place)).utcoffset() for month in (1, 7)}
        assert timedelta(hours=hours) in offsets, name


def stored(course):
    with course.gradebook() as gradebook:
        penalties = [entry.late_submission_penalty for entry in gradebook.assignment_submissions(LESSON)]
        return gradebook.find_assignment(LESSON).duedate, *penalties


def test_due_says_what_it_understood_and_the_stored_penalties_follow(capsys):
    course = configured(make_course(), 'c.LateSubmissionPlugin.penalty_method = "zero"')
    grade(course, "al", 8, 2, penalty=8)  # handed in at 2030-03-02 00:00 UTC
    assert main(["course", "due", "1", "2030-03-01 11:59 PM PST"]) == 0
    assert "Friday 2030-03-01 23:59:00 UTC-08:00, which is 2030-03-02 07:59:00 UTC" in capsys.readouterr().out
    assert stored(course) == (datetime(2030, 3, 2, 7, 59), 0)
    assert main(["course", "due", LESSON, "2030-03-01", "12:00", "-05:00"]) == 0
    assert stored(course) == (datetime(2030, 3, 1, 17), 10) and "Late: 1 of 1" in capsys.readouterr().out
    assert main(["course", "due", "1", "none"]) == 0
    assert stored(course) == (None, 0)


@pytest.mark.parametrize("words", [["1"], ["1", "2030-03-01 23:59\nCST"], ["7", "2030-03-01 23:59 UTC"]])
def test_a_refusal_is_one_line_and_changes_nothing(words, capsys):
    course = make_course()
    assert main(["course", "due", *words]) == 2
    assert capsys.readouterr().err.count("\n") == 1 and stored(course) == (DUE,)


def test_nbgraders_own_command_reads_zones_or_refuses():
    course = configured(make_course(), CONFIGURE)
    add = ["db", "assignment", "add", LESSON, "--duedate"]
    nbgrader(*add, "2030-02-01 23:59 -0500", cwd=course.root)
    said = nbgrader(*add, "2030-02-01 23:59 IST", cwd=course.root, status=1)
    assert "does not name one" in said and "Traceback" not in said
    assert stored(course) == (datetime(2030, 2, 2, 4, 59),)
    for typed, hour in (("2030-02-01T09:00 PST", 17), ("2030-02-01T09:00", 9)):  # as Formgrader's form sends them
        with course.gradebook() as gradebook:
            gradebook.update_or_create_assignment(LESSON, duedate=typed)
        assert stored(course) == (datetime(2030, 2, 1, hour),)
