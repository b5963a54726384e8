import pytest
import torch

from claims import Training

FAULTY_LINE = "log_prob(action)"
CLAIMS = [
    Training("C E", "train(device)", "distance from mean to target", high=0.2),
    Training("B D", "train(device)", "distance from mean to target", low=0.2),
]


def _mean_gradient(lesson, on, seed=0):
    return lesson.run("one_backward(device)", on=on, seed=seed).mean_head.weight.grad


def the_zero_is_exact_for_every_seed(lesson):
    assert not any(_mean_gradient(lesson, on, seed).any() for on in "-A" for seed in range(50))


def four_switches_give_a_gradient(lesson):
    assert all(_mean_gradient(lesson, on).norm() > 0.1 for on in "BCDE")


def detaching_the_mean_gives_the_opposite_of_the_policy_gradient(lesson):
    torch.testing.assert_close(_mean_gradient(lesson, "B"), -_mean_gradient(lesson, "C"))


def a_hit_or_miss_reward_has_no_pathwise_gradient(_):
    distance = torch.distributions.Normal(torch.zeros(8, requires_grad=True), 1).rsample().abs()
    with pytest.raises(RuntimeError, match="does not require grad"):
        (distance < 0.5).float().mean().backward()
