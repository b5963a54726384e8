"""What lesson 06's text and switches claim."""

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

LESSON = find_lesson("06")


def run(text, namespace):
    """Runs the first code cell that holds `text`."""
    cells = read_notebook(LESSON.solution).cells
    with Isolation(0).turn():
        run_cell(next(cell.source for cell in cells if cell.kind == "code" and text in cell.source), namespace)


@pytest.fixture(scope="module")
def lesson():
    namespace = definitions(LESSON.solution)
    namespace["explore"] = lambda program, **panel: namespace.update(program=program, panel=panel)
    for text in ("def five_steps", "def train_with", "explore("):
        run(text, namespace)
    return namespace


@pytest.mark.parametrize("device", [CPU, second_device()], ids=lambda device: device.name)
def test_gradient_always_flows_and_only_a_fix_moves_the_table(lesson, device):
    program = Program(lesson["program"])
    experiment = Experiment(program, "five_steps", lesson["panel"]["tensors"])
    for switch in lesson["panel"]["switches"]:
        outcome = experiment.run(program.edited([switch]), device, 0)
        assert not outcome.error
        assert {reading.status for reading in outcome.readings} == {Status.FLOWING}
        assert (float(outcome.printed.splitlines()[1].split()[-1]) > 0) == isinstance(switch, Fix)


def test_diagnose_blames_the_order_until_it_is_mended(lesson):
    program = Program(lesson["program"])
    fixes = [[switch] for switch in lesson["panel"]["switches"] if isinstance(switch, Fix)]
    for chosen in ([], *fixes):
        with Isolation(0).turn() as place, diagnose(show=False) as report:
            program.define(program.edited(chosen), [])["five_steps"](place)
        assert [problem.kind for problem in report.problems] == ([] if chosen else ["stale-optimizer"])


def test_the_solution_trains_and_the_report_stalls(lesson):
    losses = []
    for name in ("set_up", "set_up_with_decay"):
        with Isolation(0).turn() as place:
            *_, last = islice(lesson["train_with"](lesson[name], place), lesson["panel"]["steps"])
        losses.append(last["loss"])
    assert losses[0] > 1 and losses[1] < 0.01


def test_a_wide_table_hides_the_bug(lesson, capsys):
    run("for width in", lesson)
    narrow, wide = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert narrow > 1 and wide < 0.001


def test_only_new_tensor_objects_are_lost(lesson, capsys):
    run("assign=True", lesson)
    assert [line.split("holds ")[1][0] for line in capsys.readouterr().out.splitlines()] == list("30331")


def test_momentum_does_not_move_with_the_model():
    layer = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1, momentum=0.9)
    layer(torch.ones(1)).backward()
    optimizer.step()
    layer.to(torch.float64)
    assert optimizer.state[layer.weight]["momentum_buffer"].dtype == torch.float32
