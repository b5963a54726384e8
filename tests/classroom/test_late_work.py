"""Late, on time, and handed in twice, through nbgrader's exchange and the real grader."""

import json
import shutil
from datetime import datetime

import pytest
from classes import FIRST, configured, marks, nbgrader, solved
from nbgrader.apps import NbGraderAPI
from nbgrader.converters import GenerateFeedback
from nbgrader.exchange.default import ExchangeCollect

from gradclinic.classroom.setup import create_course
from gradclinic.cli import main
from gradclinic.content import find_lesson
from notebooks import cell, save

pytestmark = pytest.mark.sandbox
EARLY, LATE = "2030-02-01 10:00:00.000000 UTC", "2030-02-03 10:00:00.000000 UTC"


@pytest.fixture
def course(tmp_path, monkeypatch):
    made = create_course(tmp_path / "ml", [find_lesson("00")], tmp_path / "exchange")
    monkeypatch.chdir(made.root)
    assert main(["course", "due", "00", "2030-02-01 23:59 UTC"]) == 0
    return configured(made, 'c.LateSubmissionPlugin.penalty_method = "zero"', "c.ExchangeCollect.check_owner = False")


def put(folder, notebook, stamp, name=f"{FIRST}.ipynb"):
    save(notebook, folder / name)
    (folder / "timestamp.txt").write_text(stamp)
    (folder / "submission_secret.txt").write_text(f"{folder.name} {stamp}")
    return folder


def submit(course, student, notebook, stamp, root="../exchange", **options):
    return put(course.root / root / "ml" / "inbound" / f"{student}+{FIRST}+{stamp}+key", notebook, stamp, **options)


def collect(course):
    course.coursedir.assignment_id = FIRST
    ExchangeCollect(coursedir=course.coursedir, config=course.config, update=True).start()


def run_again(notebook):
    notebook = json.loads(json.dumps(notebook))
    output = {"output_type": "stream", "name": "stdout", "text": "again"}
    cell(notebook, "penalized_loss").update(execution_count=9, outputs=[output])
    notebook["cells"].append({"cell_type": "code", "source": "", "metadata": {}, "outputs": []})
    return notebook


def scores(course):
    return {student: mark.score for student, mark in marks(course, FIRST).items()}


def test_unchanged_work_keeps_its_first_time_and_changed_work_is_late(course):
    work = solved(course, FIRST)
    edited = run_again(work)
    edited["cells"][-1]["source"] = "SCALE = 2"
    shutil.move(submit(course, "graded", work, EARLY), "first")
    shutil.copytree("first", course.submitted(FIRST, "graded"))  # no other copy of it is left
    assert main(["course", "grade"]) == 0
    for student in ("uncollected", "edited", "with_helper"):
        submit(course, student, work, EARLY)
    submit(course, "on_a_hub", work, EARLY, root="received")
    for student in ("graded", "on_a_hub", "late"):
        submit(course, student, run_again(work), LATE)
    (submit(course, "uncollected", run_again(work), LATE, name="mine.ipynb") / ".gradclinic-progress.json").touch()
    (submit(course, "with_helper", work, LATE) / "helpers.py").write_text("SCALE = 2")
    submit(course, "edited", edited, LATE)
    collect(course)
    expected = {"graded": 1, "uncollected": 1, "on_a_hub": 1, "late": 0, "edited": 0, "with_helper": 0}
    assert main(["course", "grade"]) == 0 and scores(course) == expected
    assert "first handed in at 2030-02-01 10:00:00 UTC" in marks(course, FIRST)["graded"].result.repairs[-1]
    assert NbGraderAPI(course.coursedir).get_autograded_students(FIRST) == set(expected)

    nbgrader("generate_feedback", FIRST, "--student", "graded", cwd=course.root)
    assert (course.feedback(FIRST, "graded") / "submission_secret.txt").read_text().endswith(LATE)
    shutil.rmtree("../exchange")
    assert main(["course", "grade", "--force"]) == 0 and scores(course) == expected


def test_the_first_copy_counts_when_the_due_date_moves_and_feedback_has_the_penalty_of_that_moment(course):
    for stamp in ("2030-01-20 10:00:00.000000 UTC", EARLY):
        submit(course, "ada", solved(course, FIRST), stamp)
    collect(course)
    assert main(["course", "grade"]) == 0 and marks(course, FIRST)["ada"].timestamp == datetime(2030, 2, 1, 10)
    for due, penalty in (("2030-01-25", 0), ("2030-01-15", 1)):
        with course.gradebook() as gradebook:
            gradebook.update_or_create_assignment(FIRST, duedate=due)
        GenerateFeedback(course.coursedir, config=course.config, force=True).start()
        with course.gradebook() as gradebook:
            assert gradebook.find_submission(FIRST, "ada").late_submission_penalty == penalty


def test_timestamps_are_read_with_their_zones(course):
    stamps = {
        "paris": ("2030-02-02 00:30:00 +0100", 1),
        "boston": ("2030-02-01 19:30:00 -05:00", 0),
        "seattle": ("2030-02-01 16:30:00.000000 PST", 0),
        "early_anywhere": ("2030-01-30 12:00:00.000000 CST", 1),
        "chicago_or_beijing": ("2030-02-01 20:00:00.000000 CST", None),
    }
    for student, (stamp, _) in stamps.items():
        put(course.submitted(FIRST, student), solved(course, FIRST), stamp)
    assert main(["course", "grade"]) == 1
    assert scores(course) == {student: score for student, (_, score) in stamps.items()}
    assert NbGraderAPI(course.coursedir).get_submitted_timestamp(FIRST, "paris") == datetime(2030, 2, 1, 23, 30)

    with course.gradebook() as gradebook:  # as nbgrader alone reads them, and as a course may have stored them
        gradebook.find_submission(FIRST, "paris").timestamp = datetime(2030, 2, 2, 0, 28, 20)
        gradebook.find_submission(FIRST, "seattle").timestamp = datetime(2030, 2, 1, 16, 30)
        gradebook.find_submission(FIRST, "boston").timestamp = datetime(2030, 1, 1)  # by hand
        gradebook.db.commit()
    assert [scores(course)[student] for student in ("paris", "seattle", "boston")] == [1, 0, 1]

    assert main(["course", "due", "00", "2030-01-30 12:00 UTC"]) == 0
    assert "'CST' does not name one" in marks(course, FIRST)["early_anywhere"].cause
    course = configured(course, 'c.Exchange.timezone = "Asia/Shanghai"')
    assert marks(course, FIRST)["early_anywhere"].timestamp == datetime(2030, 1, 30, 4)
