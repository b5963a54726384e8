"""What lesson 11's text and switches claim."""

import math
from itertools import islice

import pytest
import torch

from gradclinic import diagnose
from gradclinic.common.notebook import read_notebook
from gradclinic.content import find_lesson
from gradclinic.devices import CPU, second_device
from gradclinic.gradients.readings import Status
from gradclinic.running.cells import definitions, run_cell
from gradclinic.running.isolation import Isolation
from gradclinic.widgets.experiment import Experiment
from gradclinic.widgets.program import Fix, Program

LESSON = find_lesson("11")


def run(text, namespace):
    """Runs the first code cell that holds `text`."""
    cells = read_notebook(LESSON.solution).cells
    run_cell(next(cell.source for cell in cells if cell.kind == "code" and text in cell.source), namespace)


@pytest.fixture(scope="module")
def lesson():
    namespace = definitions(LESSON.solution)
    namespace["explore"] = lambda program, **panel: namespace.update(program=program, panel=panel)
    for text in ("def first_step", "def train_with", "explore("):
        run(text, namespace)
    return namespace


@pytest.mark.parametrize("device", [CPU, second_device()], ids=lambda device: device.name)
def test_each_switch_leaves_the_gradients_that_it_says(lesson, device):
    program = Program(lesson["program"])
    experiment = Experiment(program, "first_step", lesson["panel"]["tensors"])
    good, nan, zero = Status.FLOWING, Status.NOT_FINITE, Status.ZERO
    expected = [[good, nan], [nan, nan], [good, zero], [good, nan], [good, nan], [good, good], [good, good]]
    for switch, statuses in zip(lesson["panel"]["switches"], expected, strict=True):
        outcome = experiment.run(program.edited([switch]), device, 0)
        assert not outcome.error and outcome.printed.startswith("loss 0.4277")
        assert [reading.status for reading in outcome.readings] == statuses, switch.label


def test_abs_and_clamp_fail_on_the_seam_alone(lesson):
    program = Program(lesson["program"])
    for switch in lesson["panel"]["switches"][3:5]:
        x = lesson["DISTANCES"].clone().requires_grad_()
        program.define(program.edited([switch]), [])["reported_share"](x).sum().backward()
        assert x[x.grad.isnan()].tolist() == [1.0]


def test_diagnose_blames_the_root_until_it_is_mended(lesson):
    program = Program(lesson["program"])
    fixes = [[switch] for switch in lesson["panel"]["switches"] if isinstance(switch, Fix)]
    for chosen in ([], *fixes):
        with Isolation(0).turn() as place, diagnose(show=False) as report:
            program.define(program.edited(chosen), [])["first_step"](place)
        found = [(problem.kind, problem.line) for problem in report.problems]
        assert found == ([] if chosen else [("non-finite", 3)])


def test_the_loss_stays_finite_and_only_the_solution_finds_the_mass(lesson):
    for name, mass in (("reported_share", 3 / 8), ("enclosed_share", 3)):
        with Isolation(0).turn() as place:
            steps = list(islice(lesson["train_with"](lesson[name], place), lesson["panel"]["steps"]))
        assert all(math.isfinite(step["loss"]) for step in steps)
        assert steps[-1]["mass (truth: 3)"] == pytest.approx(mass, rel=0.05)


def test_of_the_unused_branches_only_the_log_of_a_negative_number_is_harmless(lesson, capsys):
    run("unused branch", lesson)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert [row for row in rows if row[-1] != "nan"] == [["log(-1)", "nan", "0.0"]]


def test_the_written_answer():
    t = torch.tensor([0.0, 1.0], requires_grad=True)
    (reported,) = torch.autograd.grad(torch.where(t > 0, t * t.log(), 0.0).sum(), t)
    (guarded,) = torch.autograd.grad((t * torch.where(t > 0, t, 1.0).log()).sum(), t)
    assert reported.isnan().tolist() == [True, False] and guarded.tolist() == [0.0, 1.0]
