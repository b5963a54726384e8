"""Patches nbgrader's commands and Formgrader, so that they read time zones. nbgrader has no setting for this."""

from datetime import datetime
from pathlib import Path
from typing import Any

from nbgrader import api as gradebook_api
from nbgrader import coursedir, utils
from nbgrader.apps import api, dbapp, zipcollectapp
from nbgrader.exchange.default import collect

from gradclinic.classroom.handing_in import stamp_in
from gradclinic.classroom.times import BadTime, UnknownZone, in_utc, read_due_date, read_timestamp

_add_assignment = dbapp.DbAssignmentAddApp.start


def read_zones(config: Any) -> None:
    def timestamp(text: str) -> datetime:
        try:
            return in_utc(read_timestamp(text, config.Exchange.get("timezone", "UTC")))
        except UnknownZone as error:
            return error.clock  # collecting goes on; grading and the export flag it

    def timestamp_or_none(text: str) -> datetime | None:
        try:
            return timestamp(text)
        except BadTime:
            return None  # likewise

    collect.parse_utc = timestamp
    coursedir.parse_utc = api.parse_utc = timestamp_or_none
    utils.parse_utc = zipcollectapp.parse_utc = _typed_time
    dbapp.DbAssignmentAddApp.start = _add_assignment_or_refuse
    api.NbGraderAPI.get_autograded_students = _autograded_students


def _typed_time(time: str | datetime | None) -> datetime | None:
    if isinstance(time, str):
        time = read_due_date(time, utc_by_default=True)
    return in_utc(time) if time and time.tzinfo else time


def _add_assignment_or_refuse(app: Any) -> None:
    try:
        _add_assignment(app)
    except BadTime as error:
        app.fail("%s", error)


def _autograded_students(formgrader: Any, assignment_id: str) -> set[str]:
    """Compares the two timestamp.txt files. nbgrader uses the gradebook, which may hold an earlier copy's time."""
    submission, folders = gradebook_api.SubmittedAssignment, formgrader.coursedir
    with formgrader.gradebook as gradebook:
        entries = gradebook.db.query(submission.student_id).filter(submission.name == assignment_id).all()
    steps = folders.autograded_directory, folders.submitted_directory
    pairs = {name: [Path(folders.format_path(step, name, assignment_id)) for step in steps] for (name,) in entries}
    return {name for name, (old, new) in pairs.items() if old.is_dir() and stamp_in(old) == stamp_in(new)}
