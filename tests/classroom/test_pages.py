"""The feedback page, the class report and Formgrader's pages, for a course that a release made."""

import re
import sys
import tarfile
from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from classes import SECOND, clinic, configured, marks
from lab import open_lab
from nbgrader.apps import NbGraderAPI

from gradclinic.classroom.course import Course
from gradclinic.classroom.pages.feedback import markdown
from gradclinic.classroom.recording import _as_text
from gradclinic.content import all_lessons
from notebooks import load

# JupyterLab as an instructor starts it in a course. It takes the folder as its first argument.
IN_COURSE = ("sh", "-c", 'cd "$1" && exec "$0" -m jupyterlab --allow-root --ip 127.0.0.1 "$@"', sys.executable)


@pytest.fixture
def course(tmp_path, monkeypatch):
    """ada is marked, bo's written answer is not, di is late, and ed's file is damaged."""
    with tarfile.open(Path(__file__).parents[1] / "released" / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "ml101")
    return Course.at(tmp_path / "ml101")


def feedback(course, student, assignment=SECOND):
    """As Formgrader's button makes it."""
    outcome = NbGraderAPI(config=course.config).generate_feedback(assignment, student)
    assert outcome["success"], outcome
    page = course.feedback(assignment, student) / f"{assignment}.html"
    return BeautifulSoup(page.read_text(encoding="utf-8"), "html.parser")


def table(page, name):
    return dict([cell.text for cell in row.select("td, th")] for row in page.select(f"#{name} tr"))


def test_feedback_names_each_exercise_and_needs_no_script_or_network(course):
    page = feedback(course, "ada")
    assert table(page, "questions")["Exercise actor_loss"] == "2 / 2" and "Say why." in page.text
    assert page.select("math") and not re.search(r"Test cell|\$|\\theta", page.text)
    assert not page.select("script, link, [src]:not([src^='data:'])")
    assert all(page.find(id=link["href"][1:]) for link in page.select("a"))


def test_feedback_has_the_exports_parts_also_after_a_late_students_marks_change(course):
    with course.gradebook() as gradebook:
        gradebook.find_grade("hit_or_miss", SECOND, SECOND, "di").manual_score = 2
        gradebook.db.commit()
    page = feedback(course, "di")
    assert table(page, "score") == {"Code": "8 / 8", "Written": "2 / 2", "Late penalty": "−10", "Total": "0 / 10"}
    assert marks(course, SECOND)["di"].score == 0 and "late by 1 d 10 h 1 min" in page.text
    assert "late by" not in feedback(course, "ada").text


def test_feedback_shows_no_undecided_mark_as_zero(course):
    score = table(feedback(course, "bo"), "score")
    assert (score["Written"], score["Total"]) == ("not marked yet", "6 / 10 so far")
    damaged = feedback(course, "ed")
    assert table(damaged, "score")["Total"] == "no score yet" and "0 /" not in damaged.text
    (course.submitted(SECOND, "ada") / f"{SECOND}.ipynb").write_text("{}")
    assert table(feedback(course, "ada"), "score") == {"Total": "no score yet"}


def test_an_exams_feedback_has_its_score(course):
    assert table(feedback(course, "ada", "90_midterm"), "score")["Total"] == "6 / 6"


def test_a_course_keeps_its_own_feedback_template(course):
    (course.root / "mine" / "feedback").mkdir(parents=True)
    (course.root / "mine" / "feedback" / "conf.json").write_text('{"mimetypes": {"text/html": true}}')
    (course.root / "mine" / "feedback" / "index.html.j2").write_text("Mine: {{ resources.nbgrader.score }}")
    course = configured(course, f"c.HTMLExporter.extra_template_basedirs = [{str(course.root / 'mine')!r}]")
    assert feedback(course, "ada").text == "Mine: 9.5"


def test_a_students_text_stays_text():
    text = "$5 and $6\n\n$$x$$ <script>alert(1)</script> </pre> **no** \\begin{a}b\\end{a}"
    page = BeautifulSoup(markdown(_as_text(text)), "html.parser")
    assert [tag.name for tag in page.find_all()] == ["pre"] and page.text.strip() == text


def test_every_lessons_tex_is_drawn_and_broken_tex_is_shown_as_written():
    for lesson in all_lessons():
        for cell in (cell for cell in load(lesson.name)["cells"] if cell["cell_type"] == "markdown"):
            page = BeautifulSoup(markdown("".join(cell["source"]), cell.get("attachments")), "html.parser")
            assert not any("\\" in formula.text for formula in page.select("math")), lesson.name
    assert markdown("$x^1^2$") == "<p>$x^1^2$</p>\n"


@pytest.mark.browser
def test_formgrader_and_the_viewer_in_plain_jupyterlab(course):
    feedback(course, "di")
    clinic("course", "report", cwd=course.root, status=1)
    with open_lab(course.root, IN_COURSE) as lab:
        page = lab.page
        page.route(lambda url: url.startswith("https:"), lambda route: route.abort())  # as without the network
        for path, link, target in (
            (f"feedback/di/{SECOND}/{SECOND}.html", "hit_or_miss", "#cell-hit_or_miss:target"),
            ("report.html", SECOND, "h2:target"),
        ):
            page.goto(f"{lab.address}/lab/tree/{path}?reset&token={lab.token}")
            viewer = page.frame_locator(".jp-HTMLViewer iframe:visible")
            viewer.get_by_role("link", name=link).click()
            viewer.locator(target).wait_for()

        lab.menu("Nbgrader", "Formgrader")
        frame = page.frame_locator("iframe[src*=formgrader]")
        frame.locator(f"tr:has-text('{SECOND}') td.num-submissions a").click()
        late = frame.locator("tr", has_text="late by 1 d 10 h 1 min")
        assert re.match(r"0 / 10 late.*code 8 / 8 · written 0 / 2 · penalty −8", late.locator(".score").text_content())
        assert frame.locator("tr", has_text="needs attention").locator(".score").inner_text().startswith("no score yet")
        frame.get_by_role("columnheader", name="Score").click()
        assert frame.locator("td.student-id").all_inner_texts() == ["ed", "cy", "di", "bo", "ada"]

        late.get_by_role("link", name="Example, Di").click()
        frame.get_by_text("penalty −8").wait_for()
        frame.locator("td.name a").click()
        frame.get_by_role("button", name="Full credit").last.click()
        frame.locator(
            "#clinic-score", has_text=re.compile("Total: 0 / 10 late.*written 2 / 2 · penalty −10")
        ).wait_for()

        frame.locator(".help").dispatch_event("click")  # JupyterLab's question about news lies over it
        frame.locator(".modal.in").wait_for()

        page.goto(f"{lab.address}/formgrader")
        page.locator(f"tr:has-text('{SECOND}') td.edit a").click()
        page.locator("input.modal-timezone").fill("nowhere")
        page.once("dialog", lambda dialog: dialog.accept())
        with page.expect_event("dialog") as refusal:
            page.get_by_role("button", name="Save").click()
        assert refusal.value.message.startswith("Not saved.") and "nowhere" in refusal.value.message

        for path, words in {
            f"gradebook/{SECOND}/{SECOND}": "code 6 / 8 · written not marked yet · no penalty",
            f"gradebook/{SECOND}": "3.88 / 10 so far 1 late",
            "gradebook": "3.88 / 10 so far 1 late",
            "manage_students": "0 / 17 1 late",
            "manage_students/di": "penalty −10",
        }.items():
            page.goto(f"{lab.address}/formgrader/{path}")
            page.locator("td", has_text=words).wait_for()
