"""The built notebooks under plain nbgrader, with an empty config."""

import shutil

from classes import nbgrader
from nbgrader.api import Gradebook

from gradclinic.content import all_lessons
from notebooks import cell, load, save

LESSONS = all_lessons()[:3]  # all are built alike, and test_lessons.py runs every one


def test_solutions_earn_every_automatic_point_starters_none_and_a_part_its_part(tmp_path):
    (tmp_path / "nbgrader_config.py").touch()
    for lesson in LESSONS:
        copies = {"source": lesson.solution, "submitted/right": lesson.solution, "submitted/idle": lesson.starter}
        for folder, original in copies.items():
            (tmp_path / folder / "all").mkdir(parents=True, exist_ok=True)
            shutil.copy(original, tmp_path / folder / "all")
    partial = load("01", worked=False)
    cell(partial, "search_loss")["source"] = cell(load("01"), "search_loss")["source"]
    save(partial, tmp_path / "submitted/partial/all" / LESSONS[1].starter.name)

    nbgrader("generate_assignment", "all")
    released = (tmp_path / "release/all" / LESSONS[1].starter.name).read_text(encoding="utf-8")
    assert "hidden=True" not in released and "Rubric" not in released
    nbgrader("autograde", "all")

    with Gradebook(f"sqlite:///{tmp_path / 'gradebook.db'}") as gradebook:
        for lesson in LESSONS:
            right, idle = (gradebook.find_submission_notebook(lesson.name, "all", who) for who in ("right", "idle"))
            assert right.code_score == right.max_code_score > 0 and idle.code_score == 0, lesson.name
            assert right.needs_manual_grade == (right.max_written_score > 0)
        assert gradebook.find_submission("all", "partial").code_score == 2
    graded = (tmp_path / "autograded/partial/all" / LESSONS[1].starter.name).read_text(encoding="utf-8")
    assert "hidden=True" in graded


def test_validate_tells_right_from_untouched():
    assert "Success" in nbgrader("validate", shutil.copy(LESSONS[0].solution, "right.ipynb"))
    said = nbgrader("validate", shutil.copy(LESSONS[0].starter, "idle.ipynb"))
    assert "not attempted yet" in said and "As handed out:" in said and "...\n" not in said
