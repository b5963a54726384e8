"""What lesson 15's text and switches claim."""

from itertools import islice

import pytest
import torch
from torch import nn
from torch.autograd import gradcheck, gradgradcheck

from gradclinic import diagnose
from gradclinic.common.notebook import read_notebook
from gradclinic.content import find_lesson
from gradclinic.devices import CPU
from gradclinic.running.cells import definitions, run_cell
from gradclinic.running.isolation import Isolation
from gradclinic.widgets.experiment import Experiment
from gradclinic.widgets.program import Program

LESSON = find_lesson("15")


@pytest.fixture(scope="module")
def lesson():
    namespace = definitions(LESSON.solution)
    namespace["explore"] = lambda program, **panel: namespace.update(program=program, panel=panel)
    for cell in read_notebook(LESSON.solution).cells:
        if cell.kind == "code" and (cell.source.startswith(("def ", "class ")) or "explore(" in cell.source):
            run_cell(cell.source, namespace)
    return namespace


def test_each_switch_prints_the_norms_that_its_text_says(lesson):
    program = Program([*lesson["program"], lesson["train"]])
    experiment = Experiment(program, "try_weights", lesson["panel"]["tensors"])
    outcomes = [experiment.run(program.edited([switch]), CPU, 0) for switch in lesson["panel"]["switches"]]
    reordered, written_in, _, averaged, mended, built_in = (
        [float(line.split()[-1]) for line in outcome.printed.splitlines()] for outcome in outcomes
    )
    assert averaged == mended == built_in == pytest.approx([0, built_in[2] / 10, built_in[2]], abs=0.001)
    assert reordered == pytest.approx([64 * built_in[2]] * 3, rel=0.01)
    assert written_in == [built_in[1]] * 3
    assert "must match the size" in outcomes[2].error


def test_the_table_of_tests(lesson):
    with Isolation(0).turn():
        table = {name: lesson["verdicts"](variant) for name, variant in lesson["variants"].items()}
    assert table == {
        "correct": [True, True, True, True],
        "as reported": [True, False, False, False],
        "mean of incoming": [True, False, False, True],
        "wrong slopes": [False, False, False, True],
        "clamps incoming": [True, False, True, True],
    }


@pytest.mark.parametrize(
    ("name", "kinds", "accuracy"), [("ReportedLoss", ["backward-ignores-gradient"], 2 / 3), ("FrameLoss", [], 0.97)]
)
def test_the_cheap_labels_win_until_the_loss_is_mended(lesson, name, kinds, accuracy):
    with Isolation(0).turn() as place:
        run = lesson["train_with"](lesson[name].apply, place)
        with diagnose(show=False) as report:
            list(islice(run, 3))
        assert list(islice(run, 60))[-1]["accuracy"] == pytest.approx(accuracy, abs=0.05)
    assert [problem.kind for problem in report.problems] == kinds


def test_the_bug_is_a_learning_rate_to_sgd_and_nothing_to_adam(lesson):
    end, reported, mended = lesson["loss_after_40_steps"], lesson["ReportedLoss"].apply, lesson["FrameLoss"].apply
    sgd, adam = torch.optim.SGD, torch.optim.Adam
    with Isolation(0).turn():
        assert end(mended, sgd, 0.02) > end(reported, sgd, 0.02) == pytest.approx(end(mended, sgd, 1.28), rel=1e-3)
        assert end(reported, adam, 0.02) == pytest.approx(end(mended, adam, 0.02), rel=1e-3)


def test_diagnose_finds_the_fader_and_not_the_limiter():
    starter = definitions(LESSON.starter)
    with Isolation(0).turn(), diagnose(show=False) as report:
        mixer, ceiling = nn.Module(), nn.Parameter(torch.ones(2))
        mixer.gain = nn.Parameter(torch.ones(2))
        optimizer = torch.optim.SGD([mixer.gain, ceiling], lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            starter["fade"](starter["Limiter"].apply(torch.randn(4, 2), ceiling), mixer).square().mean().backward()
            optimizer.step()
    assert [problem.kind for problem in report.problems] == ["custom-function"]


def test_two_more_limits_of_gradcheck(lesson):
    inputs = lesson["scores"], torch.tensor([0, 2, 1, 1])
    with Isolation(0).turn():
        assert gradcheck(lesson["FrameLoss"].apply, inputs)
        assert not gradgradcheck(lesson["FrameLoss"].apply, inputs, raise_exception=False)
        assert not gradcheck(torch.relu, torch.zeros(1).double().requires_grad_(), raise_exception=False)
