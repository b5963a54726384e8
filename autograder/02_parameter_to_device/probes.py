"""Builds the learner's modules, and records each parameter's gradient and the outputs when it is nudged."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from gradclinic.checking.probing import Mistake, Record, gradients_of, plain, run_test

CPU = torch.device("cpu")
NUDGED_ENTRIES = 3  # of each parameter; no case has more actions than this
View = Callable[[], dict[str, Tensor]]  # runs the module, and names the tensors of interest


def _nudges(module: nn.Module, loss: Tensor, view: View, step: float) -> list[Record]:
    """For a few entries of each trainable parameter: the gradient, and the view one step down and one step up."""
    gradients = gradients_of(loss, module)
    nudges = []
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            if not parameter.requires_grad:
                continue
            start, gradient = parameter.clone(), gradients[name]
            for index in torch.randperm(parameter.numel())[:NUDGED_ENTRIES].tolist():
                nudge = {"name": name, "gradient": None if gradient is None else gradient.flatten()[index].item()}
                for side, change in (("down", -step), ("up", step)):
                    moved = start.flatten().clone()
                    moved[index] += change
                    parameter.copy_(moved.view_as(start))
                    nudge[side] = plain(view())
                nudges.append(nudge)
            parameter.copy_(start)
    return nudges


def _survey_actor(actor: nn.Module, case: Record, device: torch.device) -> Record:
    states = case["states"].to(device)

    def view() -> dict[str, Tensor]:
        policy = actor(states)
        return {"mean": policy.mean, "std": policy.stddev}

    policy = actor(states)
    start = plain({"mean": policy.mean, "std": policy.stddev})
    if policy.mean.shape != case["actions"].shape:
        shapes = f"{tuple(case['actions'].shape)}, but it has {tuple(policy.mean.shape)}"
        raise Mistake("wrong-shape", f"The policy's mean should have the shape {shapes}.")
    loss = -policy.log_prob(case["actions"].to(device)).sum(dim=1).mean()
    return {"start": start, "nudges": _nudges(actor, loss, view, case["step"])}


def Actor(answer: Any, case: Record, device: torch.device) -> Record:
    return _survey_actor(answer(*case["arguments"], device), case, device)


def PositiveActor(answer: Any, case: Record, device: torch.device) -> Record:
    actor = answer(*case["arguments"], device)
    seen = _survey_actor(actor, case, device)
    moves_std = {nudge["name"] for nudge in seen["nudges"] if not torch.equal(nudge["down"]["std"], nudge["up"]["std"])}
    parameters = {name: parameter for name, parameter in actor.named_parameters() if name in moves_std}
    seen["settings"] = []
    for value in case["settings"] if parameters else []:
        actor.zero_grad()
        for parameter in parameters.values():
            nn.init.constant_(parameter, value)
        try:
            std = actor(case["states"].to(device)).stddev
        except ValueError:  # Normal refuses a std that is not positive
            seen["settings"].append({"value": value, "std": None})
        else:
            seen["settings"].append({"value": value, "std": plain(std), "slopes": gradients_of(std.sum(), parameters)})
    return seen


def AttentionPool(answer: Any, case: Record, device: torch.device) -> Record:
    _, length, width = case["words"].shape
    pool, words = answer(length, width, device), case["words"].to(device)

    def view() -> dict[str, Tensor]:
        return {"output": pool(words), "positions": pool.positions, "query": pool.query, "recency": pool.recency}

    start = plain(view())
    nudges = _nudges(pool, (pool(words) * case["mix"].to(device)).sum(), view, case["step"])

    def left_behind(source: torch.device, target: torch.device) -> list[str]:
        moved, place = answer(length, width, source).to(target), words.to(target).device
        return [name for name in ("positions", "query", "recency") if getattr(moved, name).device != place]

    moves = {"left_behind": left_behind(CPU, device), "left_on_device": left_behind(device, CPU)}
    return {"start": start, "nudges": nudges, **moves}


class StandIn(nn.Module):
    """An actor for the learner's test. `storage` says how it holds its std."""

    def __init__(self, storage: str, device: torch.device) -> None:
        super().__init__()
        self.net = nn.Linear(2, 2).to(device)
        ones = torch.ones(2, device=device)
        builders: dict[str, Callable[[], Tensor]] = {
            "plain": lambda: nn.Parameter(ones),
            "logarithm": lambda: nn.Parameter(ones.log()),
            "reported": lambda: nn.Parameter(torch.ones(2)).to(device),
            "leaf": ones.requires_grad_,
            "stale": lambda: nn.Parameter(ones),
            "buffer": lambda: nn.Buffer(ones),
            "frozen": lambda: nn.Parameter(ones, requires_grad=False),
        }
        self.in_logs = storage == "logarithm"
        self.key = "log_std" if self.in_logs else "std"
        setattr(self, self.key, builders[storage]())
        if storage == "stale":
            self.key = "scale"
            self.scale = self.get_parameter("std").clone()

    def forward(self, states: Tensor) -> Normal:
        stored = getattr(self, self.key)
        return Normal(self.net(states), stored.exp() if self.in_logs else stored)


def test_std_learns(answer: Any, case: Record, device: torch.device) -> Record:
    def make_actor(device: torch.device) -> nn.Module:
        return StandIn(case["storage"], device)

    return run_test(answer, make_actor, device) | {"on_cpu": device == CPU}
