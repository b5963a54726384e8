"""What the lessons' checks share: a learner's returned verdict, closures, and the test of normal draws."""

import numpy
import pytest
import torch

from gradclinic.checking import case_probe
from gradclinic.checking.catalog import load
from gradclinic.checking.judging import expect_normal, expect_objection
from gradclinic.checking.probing import Mistake, run_test
from gradclinic.checking.verdict import judge_answer
from gradclinic.content import find_lesson


@pytest.mark.parametrize("verdict", [False, numpy.False_, torch.tensor(False), torch.tensor([False])])
def test_a_test_that_returns_false_is_told_to_assert(verdict):
    with pytest.raises(Mistake, match="returned False.*`assert`") as caught:
        expect_objection(run_test(lambda: verdict), "misses", "It accepts a fault.")
    assert caught.value.kind == "returns-its-verdict"


@pytest.mark.parametrize(("value", "ending"), [(True, " It returned True. .*"), (None, ""), (torch.zeros(()), "")])
def test_any_other_returned_value_keeps_the_mistake(value, ending):
    with pytest.raises(Mistake, match=f"^It accepts a fault.{ending}$") as caught:
        expect_objection(run_test(lambda: value), "misses", "It accepts a fault.")
    assert caught.value.kind == "misses"


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("keeps_the_starters_assertion", "is negative"),
        ("wants_every_entry", "ignores two specimens"),
        ("wants_a_large_gradient", "1e-9"),
        ("sums_the_gradient", "of both signs"),
        ("wants_a_positive_entry", "negative entries only"),
    ],
)
def test_a_near_miss_in_lesson_07_is_told_its_own_cause(name, words, seed):
    answer = getattr(load(find_lesson("07"), "answers"), name)
    assert words in judge_answer("07/test_penalty_teaches", answer, seed).message


def test_a_mystery_case_sees_the_same_update_with_a_closure():
    class Plain:
        def __init__(self, device):
            self.model = torch.nn.Linear(2, 1)
            self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1)

        def backward(self, batch):
            self.optimizer.zero_grad()
            self.model(batch[0]).square().mean().backward()

        def update(self, batch):
            self.backward(batch)
            self.optimizer.step()

    class WithClosure(Plain):
        def update(self, batch):
            self.optimizer.step(lambda: self.backward(batch))

    case = {"weights": {"model.weight": torch.ones(1, 2), "model.bias": torch.ones(1)}, "batches": [[torch.eye(2)]] * 2}
    plain, closure = (case_probe.Trainer(each, case, torch.device("cpu"))["numbers"] for each in (Plain, WithClosure))
    assert plain.all() and torch.equal(plain, closure)


def test_normal_draws_pass_and_uniform_ones_of_the_same_spread_fail():
    generator = torch.Generator().manual_seed(0)
    for normal in torch.randn(200, 250, 2, generator=generator):
        expect_normal(normal, "")
        with pytest.raises(Mistake, match="standard deviations from the mean"):
            expect_normal(12**0.5 * (torch.rand(250, 2, generator=generator) - 0.5), "")
