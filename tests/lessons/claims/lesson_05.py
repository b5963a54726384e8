import math
import pickle
from itertools import islice
from multiprocessing.reduction import ForkingPickler
from unittest.mock import patch

import loky
import pytest
import torch

from claims import Panel
from gradclinic.devices import CPU, second_device
from gradclinic.running.isolation import Isolation
from gradclinic.widgets.runs import Run

FAULTY_LINE = ".item())"
CLAIMS = [
    Panel("A AB C", printed="10 of 10 gradients are None$"),
    Panel("D", error="does not require grad"),
    Panel("-", cut="saved_log_probs", printed="10 of 10 gradients are None$"),
    Panel("E", cut="log_probs", printed="10 of"),
    Panel("EF", cut="saved_values", printed="4 of"),
    Panel("EFG", cut="values", printed="4 of"),
    Panel("EFGH", cut=None, printed="0 of"),
]


def _gradients(lesson, on):
    names = lesson.switched(on)
    with Isolation(0).turn() as place:
        agent = names["Agent"]()
        names["reported_loss"](*names["play_ten_steps"](agent, lesson["pong"], place)).backward()
    return {name: parameter.grad for name, parameter in agent.named_parameters()}


def which_gradients_each_detach_decides(lesson):
    for on, layers in (("A", {"body.0", "body.2"}), ("B", {"critic.0", "critic.2"})):
        kept, deleted = _gradients(lesson, "EFGH"), _gradients(lesson, f"{on}EFGH")
        assert {name.rpartition(".")[0] for name in kept if not torch.equal(kept[name], deleted[name])} == layers


def an_attached_advantage_pushes_the_values_up(lesson):
    assert _gradients(lesson, "BEFGH")["critic.2.bias"] < _gradients(lesson, "EFGH")["critic.2.bias"]


def ten_steps_see_no_ball_and_no_reward(lesson):
    *_, returns = lesson["play_ten_steps"](lesson["Agent"](), lesson["pong"], CPU.place)
    assert not any(returns)
    assert lesson["pong"].getRAM()[54] == 0


def spawned_workers_send_back_gradients_and_no_graph(lesson):
    torch.testing.assert_close(sum(lesson["gradients"]) / 2, lesson["wanted"])
    assert not torch.allclose(sum(lesson["strangers"]) / 2, lesson["wanted"], rtol=0.2)
    loss = lesson["losses"][0]
    assert loss.is_leaf and loss.requires_grad
    loss.backward()
    assert all(p.grad is None for agent in (lesson["agent"], *lesson["copies"]) for p in agent.parameters())


def a_real_pool_treats_exercise_3_as_the_check_does(lesson):
    model = torch.nn.Linear(3, 2)
    inputs, targets = torch.randn(2, 5, 3), torch.randn(2, 5, 2)
    with loky.ProcessPoolExecutor(1) as pool:
        lesson.starter["share_the_work"](model, list(inputs), list(targets), pool.map)
        assert model.weight.grad is None
        lesson["share_the_work"](model, list(inputs), list(targets), pool.map)
    (wanted,) = torch.autograd.grad((model(inputs) - targets).square().mean(), model.weight)
    torch.testing.assert_close(model.weight.grad, wanted)


def the_standard_pool_refuses_a_loss_that_pickle_accepts(_):
    loss = torch.ones(2, requires_grad=True).sum()
    assert pickle.loads(pickle.dumps(loss)).is_leaf
    with pytest.raises(RuntimeError, match="non-leaf"):
        ForkingPickler.dumps(loss)


def the_starter_of_exercise_1_has_the_right_value(lesson):
    steps = [list(torch.randn(4, 3, requires_grad=True)) for _ in range(3)]
    returns = torch.randn(4, 3)
    torch.testing.assert_close(lesson.starter["a2c_loss"](*steps, returns), lesson["a2c_loss"](*steps, returns))


def lambda_returns_less_the_values_are_gae(lesson):
    rewards, values = torch.tensor([0, 0, -1, 0, 0]), torch.randn(6)
    going_on = rewards == 0
    errors = rewards + 0.95 * going_on * values[1:] - values[:-1]
    gae = [sum((0.95 * 0.9) ** (k - t) * going_on[t:k].all() * errors[k] for k in range(t, 5)) for t in range(5)]
    torch.testing.assert_close(lesson["lambda_returns"](rewards, list(values[1:])) - values[:-1], torch.stack(gae))


def the_policy_moves_only_through_the_loss_passed_in(lesson):
    def entropies(loss):
        seen = []

        def watched(*arguments):
            seen.append(torch.stack(arguments[2]).mean().item())
            return lesson[loss](*arguments)

        list(islice(lesson["train"](watched, CPU.place), 8))
        assert seen[0] == pytest.approx(math.log(3))
        return seen

    reported, mended = entropies("as_reported"), entropies("a2c_loss")
    assert reported[-1] == reported[0] and mended[-1] != mended[0]


def the_payoff_runs_unrepaired_on_the_second_device(lesson):
    with patch.dict(lesson.names, a2c_loss=lesson.starter["a2c_loss"]):
        run = Run(lesson["trainings"]["your a2c_loss"], second_device(), 0, "update")
        run.advance()
        frames = run.film()
    assert not run.error
    assert frames[0].size == (160, 210) and frames[0].tobytes() != frames[-1].tobytes()
