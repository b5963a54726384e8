import random
from html.parser import HTMLParser
from pathlib import Path

import pytest
from lms import CANVAS_ROSTER, OTHER, grade, make_course, run

from gradclinic.classroom.findings import ExerciseResult
from gradclinic.classroom.lms.report import MAX_BINS, histogram


class Page(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tags, self.attributes, self.words = set(), set(), []
        self.feed(Path("report.html").read_text(encoding="utf-8"))
        self.text = " ".join(self.words)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.words += data.split()


def test_the_page_counts_passes_and_misconceptions_and_names_who_needs_attention():
    course = make_course(CANVAS_ROSTER)
    attempts = {
        "a": ("passed", "Passed.", None),
        "b": ("failed", "The sign is wrong.", "wrong-sign"),
        "c": ("failed", "No gradient arrives.", "none"),
        "d": ("failed", "No gradient arrives.", "none"),
        "e": ("not-attempted", "Edit it.", "none"),
    }
    for student, attempt in attempts.items():
        grade(course, student, 8 * (student == "a"), 2, exercises=[ExerciseResult("loss", *attempt)])
    grade(course, "007", attention="The file is cut short.", repairs=["It was renamed."])
    assert run("report") == 1
    text = Page().text
    assert "5 students with a score: median 2, mean 3.6, out of 10" in text
    assert "loss 20% 1 3 1" in text
    assert "no gradient 2 students c, d No gradient arrives. wrong-sign 1 student b The sign is wrong." in text
    assert "007 Jane Doe The file is cut short." in text
    assert "007 Jane Doe It was renamed." in text
    assert "Nothing handed in 2 students jmunoz José Muñoz Peña" in text
    assert OTHER not in text


def test_whatever_students_write_stays_text():
    course, markup = make_course(), '<script>x()</script><img src="y" onerror="z">'
    failed = ExerciseResult(markup, "failed", f"`{markup}` \udc80", markup)
    grade(course, "a&lt", 0, exercises=[failed], repairs=[markup])
    grade(course, "b", attention=markup)
    with course.gradebook() as gradebook:
        gradebook.update_or_create_student("b", first_name=markup)
    run("report")
    page = Page()
    assert not page.tags & {"script", "img", "link"} and not page.attributes & {"src", "onerror"}
    assert page.text.count(markup) == 7 and "a&lt" in page.text


def test_a_course_that_has_not_begun():
    make_course()
    assert run("report") == 0
    assert "Nobody has a score yet." in Page().text


@pytest.mark.parametrize("seed", range(20))
def test_every_score_is_in_the_bar_that_covers_it(seed):
    draw = random.Random(seed)
    most = draw.choice([0, 0.5, 7, 10, 23.5, 100, 1000])
    scores = [0, most, *(round(draw.uniform(0, 1.1 * most), 1) for _ in range(50))]
    counts = histogram(scores, most)
    edges = [*counts, float("inf")]
    assert len(counts) <= MAX_BINS + 1
    for low, high in zip(edges, edges[1:], strict=False):
        assert counts[low] == sum(low <= score < high for score in scores)
