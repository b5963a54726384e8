"""What lesson 14's text and switches claim."""

from itertools import islice

import pytest
import torch

from gradclinic import diagnose
from gradclinic.common.notebook import read_notebook
from gradclinic.content import find_lesson
from gradclinic.running.cells import definitions, run_cell
from gradclinic.running.isolation import Isolation
from gradclinic.widgets.program import Program

LESSON = find_lesson("14")


def run(text, namespace):
    """Runs the first code cell that holds `text`."""
    cells = read_notebook(LESSON.solution).cells
    run_cell(next(cell.source for cell in cells if cell.kind == "code" and text in cell.source), namespace)


@pytest.fixture(scope="module")
def lesson():
    namespace = definitions(LESSON.solution)
    namespace["explore"] = lambda program, **panel: namespace.update(program=program, panel=panel)
    for text in ("def new_forecaster", "def one_backward", "explore("):
        run(text, namespace)
    return namespace


def errors(lesson, switches, steps, seed=0):
    program = Program([*lesson["program"], lesson["train"]])
    train = program.define(program.edited([lesson["panel"]["switches"][each] for each in switches]), [])["train"]
    with Isolation(seed).turn() as place:
        return [step["squared error"] for step in islice(train(place), steps)]


@pytest.mark.parametrize("switches", [(), (0,), (1,), (3,), (4,)])
def test_the_unit_is_dead_until_a_fix_is_on(lesson, switches):
    with diagnose(show=False) as report:
        errors(lesson, switches, 3)
    assert [problem.kind for problem in report.problems] == ([] if switches >= (3,) else ["dead-activation"])


@pytest.mark.parametrize(("switch", "low", "high"), [(2, 1.2, 2.2), (3, 0, 0.2), (4, 0, 0.2)])
def test_only_the_fixes_get_the_forecast_right(lesson, switch, low, high):
    assert low < sum(errors(lesson, [switch], 150)[-10:]) / 10 < high


def test_a_large_step_kills_a_live_network(lesson):
    assert min(errors(lesson, [0], 40, seed=1)[-10:]) > 3
    assert min(errors(lesson, [0, 4], 40)[-10:]) > 3


def test_only_the_width_of_the_relus_own_layer_helps(lesson):
    with Isolation(0).turn():
        run("radar, dead", lesson)
    dead = lesson["dead"]
    assert 0.35 < dead[6, 1] < 0.55 and 0.35 < dead[96, 1] < 0.55 and dead[6, 8] < 0.02


def test_where_the_half_formats_round():
    assert (torch.tensor([2.9e-8, 3.1e-8, 5e-5]).half() == 0).tolist() == [True, False, False]
    assert (torch.ones(2, dtype=torch.bfloat16) - torch.tensor([0.0019, 0.002])).bfloat16().tolist() == [1, 1 - 2**-8]


@pytest.mark.parametrize(("weight", "kinds"), [(1e-3, []), (1e-5, ["underflow"])])
def test_diagnose_sees_an_underflow_only_when_it_is_complete(weight, kinds):
    with Isolation(0).turn(), diagnose(show=False) as report:
        painter = torch.nn.Linear(8, 32)
        with torch.autocast("cpu", dtype=torch.float16):
            loss = weight * torch.nn.functional.mse_loss(painter(torch.randn(1024, 8)), torch.randn(1024, 32))
        loss.backward()
    assert [problem.kind for problem in report.problems] == kinds
