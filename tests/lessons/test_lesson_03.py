"""What lesson 03's text and switches claim, where the notebook does not show it."""

import subprocess
import sys
import warnings
from itertools import combinations, islice

import pytest
import torch
from torch.distributions import Categorical

from gradclinic.common.notebook import read_notebook
from gradclinic.content import find_lesson
from gradclinic.devices import CPU, second_device
from gradclinic.gradients.readings import Status
from gradclinic.running.cells import definitions, run_cell
from gradclinic.running.isolation import Isolation
from gradclinic.widgets.experiment import Experiment
from gradclinic.widgets.program import Fix, Program

LESSON = find_lesson("03")


def run(text, namespace):
    """Runs the first code cell that holds `text`."""
    cells = read_notebook(LESSON.solution).cells
    run_cell(next(cell.source for cell in cells if cell.kind == "code" and text in cell.source), namespace)


@pytest.fixture(scope="module")
def lesson():
    namespace = definitions(LESSON.solution)
    namespace["explore"] = lambda program, **panel: namespace.update(program=program, panel=panel)
    with warnings.catch_warnings():
        for text in ("def play", "def train_with", "explore("):
            run(text, namespace)
    return namespace


@pytest.mark.parametrize("device", [CPU, second_device()], ids=lambda device: device.name)
def test_no_switch_changes_the_loss_and_only_both_fixes_give_a_gradient(lesson, device):
    program, switches = Program(lesson["program"]), lesson["panel"]["switches"]
    experiment = Experiment(program, "one_backward", lesson["panel"]["tensors"])
    unwrap, new_leaf, *_, stack = switches
    printed = set()
    for chosen in (c for count in (0, 1, 2) for c in combinations(switches, count) if not program.clash(*c)):
        outcome = experiment.run(program.edited(chosen), device, 0)
        printed.add(float(outcome.printed.partition("=")[2]))
        repaired = sum(isinstance(switch, Fix) for switch in chosen) == 2
        assert {reading.status for reading in outcome.readings} == {Status.FLOWING if repaired else Status.NONE}
        cut = outcome.graph.cut and outcome.graph.cut.name
        assert cut == (None if repaired else "loss" if stack in chosen else "log_probs")
        if unwrap in chosen and not {new_leaf, stack} & set(chosen):
            assert "element 0 of tensors does not require grad and does not have a grad_fn" in outcome.error
        else:
            assert not outcome.error
    assert max(printed) - min(printed) < 2e-4


def test_the_solution_solves_cartpole(lesson):
    with Isolation(0).turn() as place:
        steps = list(islice(lesson["train_with"](lesson["reinforce_loss"], place), lesson["panel"]["steps"]))
    assert sum(step["mean episode length"] for step in steps[-4:]) / 4 >= 195


def test_the_reported_loss_moves_while_no_weight_does(lesson, monkeypatch):
    with Isolation(0).turn() as place:
        policy = lesson["new_policy"]()
        before = torch.nn.utils.parameters_to_vector(policy.parameters()).clone()
        monkeypatch.setitem(lesson, "new_policy", lambda: policy)
        steps = list(islice(lesson["train"](place), 8))
    assert torch.equal(before, torch.nn.utils.parameters_to_vector(policy.parameters()))
    assert max(step["mean episode length"] for step in steps) < 50
    assert len({step["loss per step"] for step in steps}) == 8


def test_torch_warns_once_in_a_process_and_detach_silences_it():
    script = """
import torch, warnings
piece = 2 * torch.ones((), requires_grad=True)
for entry in (piece.detach(), piece, piece):
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.tensor([entry])
    print(sum("detach()" in str(warning.message) for warning in caught))
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.split() == ["0", "1", "0"]


def test_the_warning_cell_works_twice(lesson, capsys):
    with Isolation(0).turn():
        for text in ("pieces = ", "set_warn_always", "set_warn_always"):
            run(text, lesson)
    assert capsys.readouterr().out.count("Consider using tensor.detach() first.") == 2
    assert not torch.is_warn_always_enabled()


def test_the_copy_flattens_entries_of_shape_one_and_the_working_loss_does_not(lesson):
    saved, returns = list(torch.tensor([[-1.0], [-2.0]])), [3.0, 4.0]
    assert lesson["reported_loss"](saved, returns) == lesson["reinforce_loss"](saved, returns) == 11
    assert lesson["working_loss"](saved, returns) == 21


def test_softmax_over_a_batch_of_one_is_a_coin_toss_with_a_zero_gradient():
    scores = torch.tensor([[2.0, 0.0]], requires_grad=True)
    choice = Categorical(scores.softmax(dim=0))
    choice.log_prob(torch.tensor([0])).backward()
    assert choice.probs.tolist() == [[0.5, 0.5]]
    assert scores.grad.tolist() == [[0.0, 0.0]]


@pytest.mark.parametrize(
    ("notebook", "expected"), [(LESSON.starter, 0.0), (LESSON.solution, 1 / 1.1)], ids=["cut", "mended"]
)
def test_the_scanners_angle_sinks_to_zero_until_it_is_mended(notebook, expected):
    loss_of = definitions(notebook)["alignment_loss"]
    angle, shift = torch.tensor(0.5, requires_grad=True), torch.zeros(2, requires_grad=True)
    turns = torch.arange(4) * torch.pi / 2
    points, targets = (torch.stack([t.cos(), t.sin()], dim=1) for t in (turns, turns + 1))
    optimizer = torch.optim.SGD([angle, shift], lr=0.4)
    with Isolation(0).turn():
        for _ in range(100):
            optimizer.zero_grad()
            loss_of(angle, shift, points, targets).backward()
            optimizer.step()
    assert angle.item() == pytest.approx(expected, abs=0.01)
