"""What lesson 10's text and switches claim."""

from itertools import islice

import pytest
import torch

from gradclinic import diagnose
from gradclinic.common.notebook import read_notebook
from gradclinic.content import find_lesson
from gradclinic.devices import CPU
from gradclinic.gradients.readings import Status
from gradclinic.running.cells import definitions, run_cell
from gradclinic.running.isolation import Isolation
from gradclinic.widgets.experiment import Experiment
from gradclinic.widgets.program import Program

LESSON = find_lesson("10")


@pytest.fixture(scope="module")
def lesson():
    namespace = definitions(LESSON.solution)
    namespace["explore"] = lambda program, **panel: namespace.update(program=program, panel=panel)
    for cell in read_notebook(LESSON.solution).cells:
        if cell.kind == "code" and (cell.source.startswith("def ") or "explore(" in cell.source):
            run_cell(cell.source, namespace)
    return namespace


def test_each_switch_gives_the_optimizer_what_its_text_says(lesson):
    program = Program(lesson["program"])
    experiment = Experiment(program, "stand_still", lesson["panel"]["tensors"])
    outcomes = [experiment.run(program.edited([switch]), CPU, 0) for switch in lesson["panel"]["switches"]]
    before, between, after, once, deleted, harder = (
        [float(line.split()[1]) for line in outcome.printed.splitlines()] for outcome in outcomes
    )
    assert before == after == [before[0]] * 4
    assert once == deleted == pytest.approx([count * before[0] for count in (1, 2, 3, 4)], abs=0.03)
    assert between == [0] * 4 and harder == [0.1] * 4
    assert {reading.status for reading in outcomes[2].readings} == {Status.NONE}


def test_clipping_harder_helps_and_the_repair_helps_more(lesson):
    program = Program(lesson["program"])
    harder = program.define(program.edited(lesson["panel"]["switches"][-1:]), [])["reported_step"]
    ends = []
    for step in (lesson["reported_step"], harder, lesson["train_step"]):
        with Isolation(0).turn() as place:
            ends.append(sum(each["loss"] for each in islice(lesson["train_with"](step, place), 120, 150)))
    assert ends[0] > ends[1] > ends[2]


@pytest.mark.parametrize(("name", "kinds"), [("reported_step", ["zero-grad-missing"]), ("train_step", [])])
def test_diagnose_blames_only_the_reported_step(lesson, name, kinds):
    with Isolation(0).turn() as place, diagnose(show=False) as report:
        list(islice(lesson["train_with"](lesson[name], place), 4))
    assert [problem.kind for problem in report.problems] == kinds


def test_never_clearing_is_momentum_one(lesson):
    with Isolation(0).turn():
        path = lesson["roll"](clear=False)
        torch.testing.assert_close(path, lesson["roll"](clear=True, momentum=1.0))
    assert path[3] > 0 > path[4] and path[:8].sum() > 0 > path[:9].sum()
    assert path[8] == pytest.approx(-1, abs=0.02)


def test_clipping_and_a_scaler_hide_the_pile(lesson):
    with Isolation(0).turn():
        cleared, piled, clipped, scaled = (
            lesson["final_loss"](torch.optim.SGD, **options)
            for options in ({"clear": True}, {}, {"limit": 1.0}, {"scale": True})
        )
    assert clipped < cleared < piled
    assert scaled == pytest.approx(cleared, rel=0.01)
