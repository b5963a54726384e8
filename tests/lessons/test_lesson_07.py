"""What lesson 07's text and switches claim."""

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

LESSON = find_lesson("07")


def run(text, namespace):
    """Runs the first code cell that holds `text`."""
    cells = read_notebook(LESSON.solution).cells
    with Isolation(0).turn():
        run_cell(next(cell.source for cell in cells if cell.kind == "code" and text in cell.source), namespace)


def trained(lesson, penalty, steps, **options):
    with Isolation(0).turn() as place:
        return list(islice(lesson["train_with"](lesson[penalty], place, **options), steps))[-1]


@pytest.fixture(scope="module")
def lesson():
    namespace = definitions(LESSON.solution)
    namespace["explore"] = lambda program, **panel: namespace.update(program=program, panel=panel)
    for text in ("class Sorter", "def train_with", "def penalty_alone", "explore(", "def straight_through"):
        run(text, namespace)
    return namespace


def test_the_switches_fail_in_three_ways_and_only_straight_through_mends_and_keeps_the_count(lesson):
    program = Program(lesson["program"])
    experiment = Experiment(program, "penalty_alone", lesson["panel"]["tensors"])
    choices = [[], *([switch] for switch in lesson["panel"]["switches"])]
    outcomes = [experiment.run(program.edited(chosen), CPU, 0) for chosen in choices]
    statuses = [Status.NONE, Status.ZERO, Status.NONE, Status.NONE, Status.FLOWING, Status.FLOWING]
    assert [{reading.status for reading in outcome.readings} for outcome in outcomes] == [{s} for s in statuses]
    assert [bool(outcome.error) for outcome in outcomes] == [True, False, False, True, False, False]
    reported, *_, soft, through = (outcome.printed for outcome in outcomes)
    assert reported == through != soft


def test_the_weight_changes_only_the_loss(lesson):
    without, heavy = (trained(lesson, "reported_penalty", 10, weight=weight) for weight in (0, 1000))
    assert without.pop("loss") < heavy.pop("loss")
    assert without == heavy


def test_the_repair_makes_fewer_contradictions(lesson):
    reported, mended = (trained(lesson, penalty, 150) for penalty in ("reported_penalty", "disagreement"))
    assert mended["contradictions, %"] < 0.7 * reported["contradictions, %"]


def test_diagnose_blames_the_argmax_and_not_the_repair(lesson):
    for penalty, kinds in (("reported_penalty", ["non-differentiable"]), ("disagreement", [])):
        with Isolation(0).turn() as place, diagnose(show=False) as report:
            list(islice(lesson["train_with"](lesson[penalty], place), 3))
        assert [problem.kind for problem in report.problems] == kinds


def test_gradcheck_rejects_only_straight_through_and_decay_moves_only_a_zero(lesson, capsys):
    run("masks = ", lesson)
    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()[1:]] == 3 * ["passes"] + ["fails"]
    zero, missing = (torch.ones((), requires_grad=True) for _ in range(2))
    zero.sign().backward()
    torch.optim.AdamW([zero, missing], lr=0.1).step()
    assert zero < missing == 1


def test_a_colder_gumbel_softmax_trades_bias_for_noise(lesson, capsys):
    run("F.gumbel_softmax(copies", lesson)
    lines = capsys.readouterr().out.replace("%", "").splitlines()
    exact, (hot, *_, cold) = float(lines[0].split()[-1]), ([float(x) for x in line.split()] for line in lines[3:])
    assert abs(hot[1] - exact) > 0.1 and abs(cold[1] - exact) < 0.04
    assert cold[2] > 50 * hot[2] and cold[3] > 90
