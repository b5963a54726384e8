"""What lesson 01 claims and its notebook does not show."""

from itertools import islice

import pytest
import torch

from gradclinic.content import find_lesson
from gradclinic.running.cells import definitions, run_cell
from gradclinic.running.isolation import Isolation
from gradclinic.widgets.program import Program

LESSON = find_lesson("01")
LOUDER, DETACH_MEAN, SAMPLE, ATTACH_REWARD, PATHWISE = range(5)


@pytest.fixture(scope="module")
def switched():
    namespace, shown = definitions(LESSON.starter), {}
    namespace["explore"] = lambda program, **options: shown.update(options, program=program)
    run_cell(next(cell.source for cell in LESSON.outline().cells if "panel" in cell.tags), namespace)
    program = Program([*shown["program"], shown["train"]])
    return lambda *on: program.define(program.edited([shown["switches"][index] for index in on]), printed=[])


def mean_gradient(namespace, seed=0):
    with Isolation(seed).turn() as device:
        return namespace["one_backward"](device).mean_head.weight.grad


def test_the_zero_is_exact_for_every_seed(switched):
    for namespace in (switched(), switched(LOUDER)):
        assert not any(mean_gradient(namespace, seed).any() for seed in range(50))


def test_detaching_the_mean_gives_the_opposite_of_the_policy_gradient(switched):
    torch.testing.assert_close(mean_gradient(switched(DETACH_MEAN)), -mean_gradient(switched(SAMPLE)))


@pytest.mark.parametrize("switch", [DETACH_MEAN, SAMPLE, ATTACH_REWARD, PATHWISE])
def test_four_switches_give_a_gradient_and_two_learn(switched, switch):
    assert mean_gradient(switched(switch)).norm() > 0.1
    with Isolation(0).turn() as device:
        *_, last = islice(switched(switch)["train"](device), 150)
    assert (last["distance from mean to target"] < 0.2) == (switch in (SAMPLE, PATHWISE))


def test_a_hit_or_miss_reward_has_no_pathwise_gradient():
    distance = torch.distributions.Normal(torch.zeros(8, requires_grad=True), 1).rsample().abs()
    with pytest.raises(RuntimeError, match="does not require grad"):
        (distance < 0.5).float().mean().backward()
