"""What lesson 13's text and switches claim, where the notebook does not show it."""

from itertools import islice

import pytest
import torch

from gradclinic import diagnose
from gradclinic.common.notebook import read_notebook
from gradclinic.content import find_lesson
from gradclinic.running.cells import definitions, run_cell
from gradclinic.running.isolation import Isolation
from gradclinic.widgets.program import Program

LESSON = find_lesson("13")
CELLS = ("def market_days", "def learn", "cpu = ", "def one_backward", "explore(", "def settle")


@pytest.fixture(scope="module")
def lesson():
    namespace = definitions(LESSON.solution)
    namespace["explore"] = lambda program, **panel: namespace.update(program=Program(program), panel=panel)
    sources = [cell.source for cell in read_notebook(LESSON.solution).cells if cell.kind == "code"]
    with Isolation(0).turn():
        for text in CELLS:
            run_cell(next(source for source in sources if text in source), namespace)
    return namespace


def test_only_the_fixes_leave_the_true_values_at_rest(lesson):
    def gradient(*switches):
        printed = []
        with Isolation(0).turn() as place:
            lesson["program"].define(lesson["program"].edited(switches), printed)["one_backward"](place)
        return [float(number) for line in printed for number in line.split()[2:]]

    evaluate, shallow, freeze, clone, detach, deep = lesson["panel"]["switches"]
    assert gradient() == gradient(evaluate) == gradient(shallow) == gradient(clone) == [0, 0, 1, 0, 0, -1]
    assert gradient(detach) == gradient(deep) == gradient(detach, deep) == [0] * 6
    with pytest.raises(RuntimeError, match="does not require grad"):
        gradient(freeze)


def test_the_wrong_values_have_the_lower_loss_and_keep_the_best_actions(lesson):
    (right, high), (wrong, low) = lesson["rests"].values()
    assert right.flatten().tolist() == pytest.approx([6, 1, 12, 2, -4, 0], abs=0.02)
    assert wrong.flatten().tolist() == pytest.approx([6, 1, 10, 2, -4, 2], abs=0.02)
    assert (high, low) == pytest.approx((6, 4), abs=0.02)


def test_certain_weather_does_no_harm(lesson):
    with Isolation(0).turn():
        values, _ = lesson["settle"](lesson["reported_loss"], 1.0)
    assert values[1, 0].item() == pytest.approx(12, abs=0.01)


def test_finite_differences_accept_the_bug_and_flag_the_repair(lesson):
    def passes(loss_of):
        def loss(table):
            return loss_of(table.__getitem__, table.__getitem__, lesson["market_days"](table.device))

        return torch.autograd.gradcheck(loss, lesson["EARNINGS"].double().requires_grad_(), raise_exception=False)

    assert passes(lesson["reported_loss"])
    assert not passes(lesson["td_loss"])


def test_diagnose_notes_the_loss_and_passes_the_repair(lesson):
    def report_on(loss_of):
        with Isolation(0).turn() as place, diagnose(show=False) as report:
            list(islice(lesson["learn"](loss_of, lesson["new_networks"](place), lesson["market_days"](place)), 3))
        return [(finding.kind, finding.severity, finding.text) for finding in report.findings]

    assert report_on(lesson["reported_loss"]) == [("attached-target", "note", "return mse_loss(predicted, target)")]
    assert report_on(lesson["td_loss"]) == []
