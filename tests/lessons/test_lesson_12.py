"""What lesson 12's text and switches claim."""

from itertools import islice
from statistics import mean

import pytest
import torch

from gradclinic import diagnose
from gradclinic.common.notebook import read_notebook
from gradclinic.content import find_lesson
from gradclinic.devices import CPU
from gradclinic.running.cells import definitions, run_cell
from gradclinic.running.isolation import Isolation
from gradclinic.widgets.experiment import Experiment
from gradclinic.widgets.program import Fix, Program

LESSON = find_lesson("12")
pytestmark = pytest.mark.filterwarnings("ignore:Using a target size")


def run(text, namespace):
    """Runs the first code cell that holds `text`."""
    cells = read_notebook(LESSON.solution).cells
    with Isolation(0).turn():
        run_cell(next(cell.source for cell in cells if cell.kind == "code" and text in cell.source), namespace)


def training(lesson, loss, steps):
    return list(islice(lesson["fit"](lesson["new_critic"](), lesson[loss], torch.device("cpu")), steps))


@pytest.fixture(scope="module")
def lesson():
    namespace = definitions(LESSON.solution)
    namespace["explore"] = lambda program, **panel: namespace.update(program=program, panel=panel)
    for text in ("def play", "def three_balls", "explore("):
        run(text, namespace)
    return namespace


def test_four_switches_end_the_warning_and_only_the_fixes_pair_the_balls(lesson):
    program, switches = Program(lesson["program"]), lesson["panel"]["switches"]
    experiment = Experiment(program, "three_balls", lesson["panel"]["tensors"])
    warning, *reported = experiment.run(program.source, CPU, 0).printed.splitlines()
    quiet = []
    for switch in switches:
        first, *rows = experiment.run(program.edited([switch]), CPU, 0).printed.splitlines()
        near, _, far = (float(row.split()[-1]) for row in rows)
        assert (near > 0.8 and far < -0.8) == isinstance(switch, Fix), switch.label
        if first != warning:
            quiet.append(rows != reported)
    assert "warns" in warning and quiet == [False, False, True, True]


def test_the_reported_loss_stalls_at_the_variance_and_the_repair_does_not(lesson):
    with Isolation(0).turn():
        variance = lesson["play"](4 * torch.rand(20_000)).var().item()
        reported, mended = (training(lesson, loss, 400)[-50:] for loss in ("reported_loss", "critic_loss"))
    assert mean(step["loss"] for step in reported) == pytest.approx(variance, rel=0.1)
    assert mean(step["explained variance"] for step in reported) < 0.15
    assert mean(step["explained variance"] for step in mended) > 0.75


def test_diagnose_blames_the_broadcast_and_not_the_repair(lesson):
    for loss, kinds in (("reported_loss", ["loss-broadcast"]), ("critic_loss", [])):
        with Isolation(0).turn(), diagnose(show=False) as report:
            training(lesson, loss, 2)
        assert [problem.kind for problem in report.problems] == kinds


def test_a_batch_of_n_learns_one_nth_of_the_slope(lesson, capsys):
    run("covariance = ", lesson)
    slopes = [float(line.split()[3]) for line in capsys.readouterr().out.splitlines()]
    assert slopes == pytest.approx([slopes[0] / size for size in (1, 2, 4, 32)], abs=0.015)


def test_gradcheck_passes_the_reported_loss(lesson):
    values, returns = torch.ones(3, 1, dtype=torch.float64, requires_grad=True), torch.arange(3.0).double()
    assert torch.autograd.gradcheck(lambda values: lesson["reported_loss"](values, returns), values)


def test_shuffling_the_replay_weights_changes_nothing_until_the_repair(lesson):
    q, weights = torch.arange(6.0).view(3, 2), torch.tensor([0.1, 0.5, 2.0])
    batch = q, -q, torch.tensor([0, 1, 0]), torch.ones(3)
    for loss_of, is_same in ((definitions(LESSON.starter)["replay_loss"], True), (lesson["replay_loss"], False)):
        assert torch.isclose(loss_of(*batch, weights), loss_of(*batch, weights.flip(0))) == is_same
