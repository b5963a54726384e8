"""What lesson 04's text and switches claim, but its notebook does not show."""

import pytest
import torch

from gradclinic.checking.catalog import split_id
from gradclinic.common.notebook import read_notebook
from gradclinic.devices import CPU, second_device
from gradclinic.gradients.readings import Status
from gradclinic.running.cells import definitions, run_cell
from gradclinic.widgets.experiment import Experiment
from gradclinic.widgets.program import Program

pytestmark = pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")
LESSON, _ = split_id("04_a2c_custom_loss/a2c_losses")


@pytest.fixture
def lesson():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield definitions(LESSON.starter)


@pytest.fixture(scope="module")
def panel():
    """The panel's experiment, and a function from the letters of switches to the edited program."""
    found = {}
    namespace = definitions(LESSON.starter) | {"explore": lambda program, **rest: found.update(program=program, **rest)}
    run_cell(next(cell.source for cell in read_notebook(LESSON.starter).cells if "explore(" in cell.source), namespace)
    program = Program([found["train"], *found["program"]])
    switches = {switch.label[0]: switch for switch in found["switches"]}
    experiment = Experiment(program, "one_update", found["tensors"])
    return experiment, lambda letters: program.edited([switches[letter] for letter in letters])


@pytest.mark.parametrize("device", [CPU, second_device()], ids=lambda device: device.name)
@pytest.mark.parametrize(
    ("letters", "error", "actor_learns"),
    [
        *((letters, "", False) for letters in ("", "C", "D", "E", "ABC", "ABCE")),
        ("A", "only change requires_grad flags of leaf", False),
        ("B", "does not require grad", False),
        ("AB", "a second time", False),
        ("AF", "a second time", False),
        ("ABCD", "modified by an inplace operation", False),
        ("ACDF", "modified by an inplace operation", False),
        *((letters, "", True) for letters in ("F", "DF", "EF", "ACF")),
    ],
)
def test_switches(panel, device, letters, error, actor_learns):
    experiment, edited = panel
    outcome = experiment.run(edited(letters), device, 0)
    assert error in outcome.error and bool(error) == bool(outcome.error)
    actor = {reading.status for reading in outcome.readings if reading.name.startswith("actor")}
    assert actor == {Status.FLOWING if actor_learns else Status.NONE}
    assert getattr(outcome.graph.cut, "name", None) == (None if "F" in letters or letters == "A" else "means")


def test_the_leak_changes_the_critics_gradient_and_not_the_actors(panel):
    experiment, edited = panel
    sound, leaky = (experiment.run(edited(letters), CPU, 0).readings for letters in ("F", "ACF"))
    for one, other in zip(sound, leaky, strict=True):
        assert (one.norm == pytest.approx(other.norm)) == one.name.startswith("actor")


def test_the_colleague_gets_no_error_a_better_actor_and_a_biased_critic(lesson):
    actor, critic, std = lesson["Actor"](), lesson["new_critic"](), 1.0
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=0.01)
    history = []
    for _ in range(200):
        states = lesson["wishes"](512, 2)
        policy = torch.distributions.Normal(torch.stack(actor(states), dim=1), std)
        actions = policy.sample()
        advantages = lesson["comfort"](states, actions) - critic(states).squeeze(1)
        optimizer.zero_grad()
        (advantages.square() - advantages * policy.log_prob(actions).sum(dim=1)).mean().backward()
        optimizer.step()
        history.append([(policy.mean - states).norm(dim=1).mean().item(), -advantages.mean().item()])
    distance, offset = torch.tensor(history[-40:]).mean(dim=0)
    assert distance < history[0][0] / 2
    assert offset == pytest.approx(1.4, abs=0.1)


def test_the_offset_adds_noise_to_the_actors_gradient_but_no_bias(lesson):
    count, std = 200_000, lesson["STD"]
    means = torch.full((count, 2), 0.05, requires_grad=True)
    policy = torch.distributions.Normal(means, std)
    actions = policy.sample()
    rewards = lesson["comfort"](torch.zeros(2), actions)
    spreads = []
    for offset in (0, policy.entropy()[0].sum() / 2):
        loss = -((rewards - rewards.mean() - offset) * policy.log_prob(actions).sum(dim=1)).sum()
        (slopes,) = torch.autograd.grad(loss, means)
        spreads.append(slopes.std())
        assert abs(slopes.mean() - 2 * 0.05) < 5 * slopes.std() / slopes.numel() ** 0.5
    assert spreads[1] > 10 * spreads[0]


def test_the_trackers_loss_falls_while_only_the_doubt_head_learns(lesson):
    tracker = torch.nn.ModuleDict({name: torch.nn.Linear(4, 1) for name in ("x_head", "y_head", "doubt_head")})
    tracker["body"] = torch.nn.Linear(3, 4)
    optimizer = torch.optim.SGD(tracker.parameters(), lr=0.05)
    batch = torch.randn(8, 3), torch.randn(8, 2)
    before = lesson["tracker_loss"](tracker, *batch)
    before.backward()
    optimizer.step()
    assert lesson["tracker_loss"](tracker, *batch) < before
    assert {name.split(".")[0] for name, p in tracker.named_parameters() if p.grad is not None} == {"doubt_head"}
