"""Runs the learner's losses and test on small networks, and records each loss's gradient for each parameter."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Categorical

from gradclinic.checking.probing import Mistake, Record, loaded, only_call, run_test, value_and_gradients, vjp

WIDTH = 5


def _body(inputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.Tanh())


class Actor(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.body = _body(inputs)
        self.heat_head, self.flow_head = nn.Linear(WIDTH, 1), nn.Linear(WIDTH, 1)

    def forward(self, state: Tensor) -> tuple[Tensor, Tensor]:
        features = self.body(state)
        return self.heat_head(features).squeeze(-1), self.flow_head(features).squeeze(-1)


class Agent(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.actor = Actor(inputs)
        self.critic = nn.Sequential(nn.Linear(inputs, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1))


class Tracker(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.body = _body(inputs)
        self.x_head, self.y_head, self.doubt_head = nn.Linear(WIDTH, 1), nn.Linear(WIDTH, 1), nn.Linear(WIDTH, 1)


class Shared(nn.Module):
    def __init__(self, inputs: int, choices: int) -> None:
        super().__init__()
        self.body = _body(inputs)
        self.policy_head, self.value_head = nn.Linear(WIDTH, choices), nn.Linear(WIDTH, 1)

    def forward(self, states: Tensor) -> tuple[Categorical, Tensor]:
        features = self.body(states)
        return Categorical(logits=self.policy_head(features)), self.value_head(features).squeeze(-1)


def a2c_losses(answer: Any, case: Record, device: torch.device) -> Record:
    agent = loaded(Agent(len(case["state"])), case["weights"], device)
    actions: list[Tensor] = []

    def reward_of(state: Tensor, action: Tensor) -> Tensor:
        if action.shape != (2,):
            raise Mistake("wrong-shape", f"`reward_of` expects an action of shape (2,), not {tuple(action.shape)}.")
        actions.append(action.detach().clone())
        return torch.cos((action.detach() * case["taste"].to(device)).sum())

    losses = answer(agent.actor, agent.critic, case["state"].to(device), reward_of)
    pair = isinstance(losses, (tuple, list)) and len(losses) == 2
    if not pair or not all(isinstance(loss, Tensor) and loss.numel() == 1 for loss in losses):
        raise Mistake("not-two-losses", "Return `(actor_loss, critic_loss)`: two tensors that hold one number each.")
    actor_loss, critic_loss = losses
    action = only_call("reward_of", actions)
    seen = {
        "action": action,
        "actor_loss_is_leaf": actor_loss.is_leaf,
        "from_actor_loss": vjp(actor_loss, agent),
        "from_critic_loss": vjp(critic_loss, agent),
    }
    for _ in range(case["repeats"] if str(device) == "cpu" else 0):  # too slow on the simulated device
        answer(agent.actor, agent.critic, case["state"].to(device), reward_of)
    return seen | {"actions": torch.stack(actions)}


def tracker_loss(answer: Any, case: Record, device: torch.device) -> Record:
    tracker = loaded(Tracker(case["frames"].shape[1]), case["weights"], device)
    return value_and_gradients(answer(tracker, case["frames"].to(device), case["targets"].to(device)), tracker)


def shared_loss(answer: Any, case: Record, device: torch.device) -> Record:
    net = loaded(Shared(case["states"].shape[1], case["choices"]), case["weights"], device)
    batch = [case[name].to(device) for name in ("states", "actions", "rewards", "next_states")]
    return value_and_gradients(answer(net, *batch, case["gamma"]), net)


def test_wiring(answer: Any, case: Record, device: torch.device) -> Record:
    agent = loaded(Agent(2), case["weights"], device)

    def stand_in(slopes: dict[str, Tensor]) -> Tensor:
        """A loss with these gradients, which reaches no other parameter."""
        terms = [(agent.get_parameter(name) * slope.to(device)).sum() for name, slope in slopes.items()]
        return torch.stack(terms).sum() if terms else torch.ones((), device=device, requires_grad=case["flagged"])

    def losses_of() -> tuple[Tensor, Tensor]:
        return stand_in(case["actor_loss"]), stand_in(case["critic_loss"])

    return run_test(answer, losses_of, agent.actor, agent.critic)
