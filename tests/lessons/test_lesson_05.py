"""What lesson 05 claims and its notebook does not show."""

import math
import multiprocessing
import pickle
from functools import partial
from itertools import islice
from multiprocessing.reduction import ForkingPickler
from types import SimpleNamespace

import loky
import pytest
import torch

from gradclinic.authoring.source import compose
from gradclinic.content import find_lesson
from gradclinic.devices import CPU, second_device
from gradclinic.running.cells import new_namespace, run_cell
from gradclinic.running.isolation import Isolation
from gradclinic.widgets.experiment import Experiment
from gradclinic.widgets.program import Program
from gradclinic.widgets.runs import Run

BODY, CRITIC = {"body.0", "body.2"}, {"critic.0", "critic.2"}
NETWORK_DETACH, ADVANTAGE_DETACH, NEW_LEAF, PLAIN_RETURNS, *REPAIRS = range(8)
DEVICES = pytest.mark.parametrize("device", [CPU, second_device()], ids=lambda device: device.name)


def cells(worked=True):
    return [cell for cell in compose(find_lesson("05"), worked).cells if cell.cell_type == "code"]


def run_cell_with(text, namespace):
    (cell,) = [cell for cell in cells() if text in cell.source]
    run_cell(cell.source, namespace)


def define(worked):
    namespace = new_namespace()
    for cell in cells(worked):
        if (
            cell.metadata.get("tags", []) in ([], ["payoff"])
            or "def start_pong" in cell.source
            or "def play_" in cell.source
        ):
            run_cell(cell.source, namespace)
            namespace["race"] = lambda *args, **kwargs: None
    return namespace


@pytest.fixture(scope="module")
def lesson():
    namespace = define(worked=True)
    run_cell_with("def one_backward", namespace)
    # ale-py complains at exit about an emulator that is still alive, and copies of the namespace outlive the tests.
    methods = ("act", "reset_game", "getMinimalActionSet", "getScreenRGB", "getRAM")
    namespace["pong"] = SimpleNamespace(**{name: getattr(namespace["pong"], name) for name in methods})
    yield namespace
    vars(namespace["pong"]).clear()


@pytest.fixture(scope="module")
def panel(lesson):
    """Runs the panel's program with the switches at these positions."""
    shown = {}
    run_cell_with("explore(", lesson | {"explore": lambda program, **options: shown.update(options, program=program)})
    experiment = Experiment(Program(shown["program"]), "one_backward", shown["tensors"])

    def source(*positions):
        return experiment.program.edited([shown["switches"][position] for position in positions])

    def gradients(*positions):
        program = experiment.program.define(source(*positions), [])
        with Isolation(0).turn() as place:
            agent = program["Agent"]()
            program["reported_loss"](*program["play_ten_steps"](agent, lesson["pong"], place)).backward()
        return {name: parameter.grad for name, parameter in agent.named_parameters()}

    return SimpleNamespace(run=lambda *on, device=CPU: experiment.run(source(*on), device, 0), gradients=gradients)


@pytest.mark.parametrize("switches", [[], [NETWORK_DETACH], [NETWORK_DETACH, ADVANTAGE_DETACH], [NEW_LEAF]])
def test_the_non_fixes_leave_ten_nones(panel, switches):
    assert panel.run(*switches).printed == "10 of 10 gradients are None"


def test_only_the_returns_kept_backward_from_raising(panel):
    assert "does not require grad" in panel.run(PLAIN_RETURNS).error


@DEVICES
def test_each_repair_moves_the_cut(panel, device):
    outcomes = [panel.run(*REPAIRS[:count], device=device) for count in range(5)]
    cuts = [outcome.graph.cut and outcome.graph.cut.name for outcome in outcomes]
    assert cuts == ["saved_log_probs", "log_probs", "saved_values", "values", None]
    assert [int(outcome.printed.split()[0]) for outcome in outcomes] == [10, 10, 4, 4, 0]


@pytest.mark.parametrize(("switch", "layers"), [(NETWORK_DETACH, BODY), (ADVANTAGE_DETACH, CRITIC)])
def test_which_gradients_each_detach_decides(panel, switch, layers):
    kept, deleted = panel.gradients(*REPAIRS), panel.gradients(switch, *REPAIRS)
    assert {name.rpartition(".")[0] for name in kept if not torch.equal(kept[name], deleted[name])} == layers


def test_an_attached_advantage_pushes_the_values_up(panel):
    name = "critic.2.bias"
    assert panel.gradients(ADVANTAGE_DETACH, *REPAIRS)[name] < panel.gradients(*REPAIRS)[name]


def test_ten_steps_see_no_ball_and_no_reward(lesson):
    *_, returns = lesson["play_ten_steps"](lesson["Agent"](), lesson["pong"], CPU.place)
    assert not any(returns)
    assert lesson["pong"].getRAM()[54] == 0


def test_the_worker_cells_run_in_spawned_processes(lesson, monkeypatch):
    spawning = partial(loky.ProcessPoolExecutor, context=multiprocessing.get_context("spawn"))
    screens = torch.randint(256, (51, 210, 160, 3), dtype=torch.uint8).numpy()
    monkeypatch.setattr(loky, "ProcessPoolExecutor", spawning)
    namespace = lesson | {"screens": screens}
    namespace["agent"] = lesson["Agent"]()
    for text in ("def screen_loss", "loky.ProcessPoolExecutor", "strangers ="):
        run_cell_with(text, namespace)

    torch.testing.assert_close(sum(namespace["gradients"]) / 2, namespace["wanted"])
    assert not torch.allclose(sum(namespace["strangers"]) / 2, namespace["wanted"], rtol=0.2)
    loss = namespace["losses"][0]
    assert loss.is_leaf and loss.requires_grad
    loss.backward()
    assert all(p.grad is None for agent in (namespace["agent"], *namespace["copies"]) for p in agent.parameters())


def test_a_real_pool_treats_exercise_3_as_the_check_does(lesson):
    model = torch.nn.Linear(3, 2)
    inputs, targets = torch.randn(2, 5, 3), torch.randn(2, 5, 2)
    with loky.ProcessPoolExecutor(1) as pool:
        define(worked=False)["share_the_work"](model, list(inputs), list(targets), pool.map)
        assert model.weight.grad is None
        lesson["share_the_work"](model, list(inputs), list(targets), pool.map)
    (wanted,) = torch.autograd.grad((model(inputs) - targets).square().mean(), model.weight)
    torch.testing.assert_close(model.weight.grad, wanted)


def test_the_standard_pool_refuses_a_loss_that_pickle_accepts():
    loss = torch.ones(2, requires_grad=True).sum()
    assert pickle.loads(pickle.dumps(loss)).is_leaf
    with pytest.raises(RuntimeError, match="non-leaf"):
        ForkingPickler.dumps(loss)


def test_the_starter_of_exercise_1_has_the_right_value(lesson):
    steps = [list(torch.randn(4, 3, requires_grad=True)) for _ in range(3)]
    returns = torch.randn(4, 3)
    torch.testing.assert_close(define(worked=False)["a2c_loss"](*steps, returns), lesson["a2c_loss"](*steps, returns))


def test_lambda_returns_less_the_values_are_gae(lesson):
    rewards, values = torch.tensor([0, 0, -1, 0, 0]), torch.randn(6)
    going_on = rewards == 0
    errors = rewards + 0.95 * going_on * values[1:] - values[:-1]
    gae = [sum((0.95 * 0.9) ** (k - t) * going_on[t:k].all() * errors[k] for k in range(t, 5)) for t in range(5)]
    torch.testing.assert_close(lesson["lambda_returns"](rewards, list(values[1:])) - values[:-1], torch.stack(gae))


@pytest.mark.parametrize(("loss", "learns"), [("as_reported", False), ("a2c_loss", True)])
def test_the_policy_moves_only_through_the_loss_passed_in(lesson, loss, learns):
    entropies = []

    def watched(*arguments):
        entropies.append(torch.stack(arguments[2]).mean().item())
        return lesson[loss](*arguments)

    with Isolation(0).turn() as place:
        list(islice(lesson["train"](watched, place), 8))
    assert entropies[0] == pytest.approx(math.log(3))
    assert (entropies[-1] != entropies[0]) == learns


def test_the_payoff_runs_unrepaired_on_the_second_device():
    run = Run(define(worked=False)["trainings"]["your a2c_loss"], second_device(), 0, "update")
    run.advance()
    frames = run.film()
    assert not run.error
    assert frames[0].size == (160, 210) and frames[0].tobytes() != frames[-1].tobytes()
