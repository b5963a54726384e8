"""Every page and card is a template, and what users write stays text in it."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from bs4 import BeautifulSoup

import gradclinic
from gradclinic import Fix
from gradclinic.checking import interactive
from gradclinic.checking.cards import verdict_card
from gradclinic.checking.verdict import Verdict
from gradclinic.common.templates import message, render
from gradclinic.running.cells import new_namespace, run_cell
from gradclinic.widgets import case_panel, course_map
from gradclinic.widgets.controls import Settings
from gradclinic.widgets.curves import Scales
from gradclinic.widgets.experiment import Experiment
from gradclinic.widgets.panel import Panel
from gradclinic.widgets.program import Program
from gradclinic.widgets.training import Trainer

TEXT = '<img src="x"> &amp; {{ 7 * 7 }} $5 or $6'


def copies_of_text(html):
    page = BeautifulSoup(html, "html.parser")
    assert not page.select("img")
    # MathJax looks for a pair of $ within one run of text, except in code and pictures.
    assert not [run for run in page.strings if run.count("$") > 1 and not run.find_parent(["pre", "svg"])]
    return page.text.count(TEXT)


def defined(source):
    namespace = new_namespace() | {"torch": torch, "TEXT": TEXT}
    run_cell(source, namespace)
    return namespace


def test_a_message_has_code_and_line_breaks_and_no_other_markup():
    assert message("`a < b`\n<i> $") == "<code>a &lt; b</code><br>&lt;i&gt; <span>$</span>"


def test_a_verdict():
    verdict = Verdict(TEXT, "failed", "", {TEXT: False})
    assert copies_of_text(verdict_card(verdict, "Not yet", f"{TEXT}\n`{TEXT}`")["text/html"]) == 4


def test_hints_are_folded_one_inside_the_other(monkeypatch):
    shown = []
    monkeypatch.setattr(interactive, "show", shown.append)
    monkeypatch.setattr(interactive, "find_exercise", lambda *_: SimpleNamespace(hints=[TEXT] * 3))
    gradclinic.hint("01/policy_loss")
    assert copies_of_text(shown[0]["text/html"]) == 3
    innermost = BeautifulSoup(shown[0]["text/html"], "html.parser").select("details details details summary")
    assert [summary.text for summary in innermost] == ["Hint 3: nearly the answer"]


def test_a_report_of_diagnose():
    source = f"net = torch.nn.Linear(2, 1)\nnet(torch.ones(2)).detach().requires_grad_().backward()  # {TEXT}"
    with gradclinic.diagnose(show=False) as report:
        defined(f"{source}\ntorch.optim.SGD(net.parameters(), 1).step()")
    assert copies_of_text(report._repr_html_()) >= 1


def test_a_panel():
    step = defined("def step(device):\n    print(TEXT)\n    raise ValueError(TEXT)")["step"]
    switch = Fix(TEXT, {"print(TEXT)": f"print(TEXT)  # {TEXT}"}, TEXT)
    panel = Panel(Experiment(Program([step]), "step", []), [switch], None, 0)
    panel.boxes[switch].value = True
    assert (
        copies_of_text(panel.changes.value + panel.results.value) == 5
    )  # changed line, output, error, label and reason
    assert copies_of_text(panel.boxes[switch].description) == 1


def test_training_curves():
    source = "def train(device):\n    yield {TEXT: 1.0}\n    raise ValueError(TEXT)"
    trainer = Trainer(lambda: {TEXT: defined(source)["train"]}, 2, Scales(), Settings(), beside=[])
    trainer.start()
    trainer.thread.join()
    assert copies_of_text(trainer.picture.value) == 4  # the error with its label, the plot's title and legend


@pytest.mark.parametrize("mistake", [None, "error"])
def test_a_mystery_cases_panel(monkeypatch, mistake):
    seen = SimpleNamespace(mistake=mistake, message=TEXT, records=[{"gradients": {TEXT: torch.ones(1)}}])
    monkeypatch.setattr(case_panel, "observe_on", lambda *_: seen)
    assert copies_of_text(case_panel.CasePanel({}, None, None, 1).results.value) == 1


def test_the_course_map(monkeypatch):
    about = {"title": TEXT, "symptom": TEXT, "minutes": 5, "signs": [TEXT], "errors": [TEXT]}
    lesson = SimpleNamespace(name="01_a", number="01", starter=SimpleNamespace(name="01_a.ipynb"), exercises=list)
    lesson.outline = lambda: SimpleNamespace(about=about)
    shown = []
    monkeypatch.setattr(course_map, "display", shown.append)
    monkeypatch.setattr(course_map, "built_lessons", lambda: [lesson])
    monkeypatch.setattr(course_map, "routes_through", lambda lessons: {TEXT: lessons})
    gradclinic.course_map()
    assert copies_of_text(shown[0].data) == 5


def test_a_students_id_cannot_end_formgraders_script():
    script = render("classroom/pages/formgrader", page={"marking": "</script><img>"}, script="a && b")
    assert [tag.name for tag in BeautifulSoup(script, "html.parser").find_all()] == ["script"] and "a && b" in script


def test_a_report_in_a_terminal_loads_no_template():
    program = "import sys, gradclinic\nwith gradclinic.diagnose(): pass\nprint('jinja2' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "no-backward" in printed and printed.endswith("False\n")
