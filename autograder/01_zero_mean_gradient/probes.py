"""Runs the learner's losses and test, and records the gradients and the actions that were drawn."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from gradclinic.checking.probing import Mistake, Record, gradients_of, leaves_of, loaded, only_call, run_test


class Policy(nn.Module):
    """Behaves like the lesson's Thrower, in any size."""

    def __init__(self, states: int, actions: int) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(states, 5), nn.Tanh())
        self.mean_head = nn.Linear(5, actions)
        self.log_std_head = nn.Linear(5, actions)

    def forward(self, states: Tensor) -> tuple[Tensor, Tensor]:
        features = self.body(states)
        return self.mean_head(features), self.log_std_head(features).exp()


class Scorer:
    """Minus the squared distance to a goal. It remembers what it was asked."""

    def __init__(self, name: str, goals: Tensor, shape: tuple[int, int], differentiable: bool) -> None:
        self.name, self.goals, self.shape, self.differentiable = name, goals, shape, differentiable
        self.asked: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> Tensor:
        drawn = inputs[-1]
        if drawn.shape != self.shape:
            message = f"`{self.name}` expects draws of shape {self.shape}, but got {tuple(drawn.shape)}."
            raise Mistake("wrong-shape", message)
        self.asked.append(drawn.detach().clone())
        score = -(drawn - self.goals).square().sum(dim=1)
        return score if self.differentiable else score.detach()


def _gradient_at(head: nn.Module, shape: tuple[int, int]) -> Tensor:
    """A tensor that backward fills with the gradient of the head's output, which has a row for each state."""
    total = torch.zeros(shape)

    def add(gradient: Tensor) -> None:
        total.add_(gradient.detach().cpu())

    def watch(_: nn.Module, inputs: Any, output: Tensor) -> None:
        if output.requires_grad and output.shape == shape:
            output.register_hook(add)

    head.register_forward_hook(watch)
    return total


def _run_policy(answer: Any, case: Record, device: torch.device, name: str, *extra: float) -> Record:
    policy = loaded(Policy(*case["sizes"]), case["weights"], device)
    scorer = Scorer(name, case["goals"].to(device), tuple(case["goals"].shape), differentiable=name == "critic")
    heads = (policy.mean_head, policy.log_std_head)
    rows = [_gradient_at(head, scorer.shape) for head in heads]
    gradients = gradients_of(answer(policy, case["states"].to(device), scorer, *extra), policy)
    return {"gradients": gradients, "drawn": only_call(name, scorer.asked), "rows": torch.cat(rows, dim=1)}


def policy_loss(answer: Any, case: Record, device: torch.device) -> Record:
    return _run_policy(answer, case, device, "reward_of")


def actor_loss(answer: Any, case: Record, device: torch.device) -> Record:
    return _run_policy(answer, case, device, "critic", case["alpha"])


def search_loss(answer: Any, case: Record, device: torch.device) -> Record:
    leaves = leaves_of(case["weights"], device)
    shape = (case["count"], len(case["goals"]))
    scorer = Scorer("simulate", case["goals"].to(device), shape, differentiable=False)
    loss = answer(leaves["centre"], leaves["log_spread"], lambda candidates: -scorer(candidates), case["count"])
    return {"gradients": gradients_of(loss, leaves), "drawn": only_call("simulate", scorer.asked)}


def test_estimator(answer: Any, case: Record, device: torch.device) -> Record:
    def loss_of(mean: Tensor, log_std: Tensor) -> Tensor:
        # `weights` mixes the terms of the expected cost; None leaves that parameter out of the graph.
        terms = ((mean - 2).square(), (2 * log_std).exp())
        parts = zip(case["weights"], terms, case["noise"], (mean, log_std), strict=True)
        return cast(Tensor, sum(weight * term + noise * x for weight, term, noise, x in parts if weight is not None))

    return run_test(answer, loss_of, device)
