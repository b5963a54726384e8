"""Runs the learner's losses and test, and records the values and the gradient of every input, targets included."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gradclinic.checking.probing import Record, leaves_of, loaded, run_test, scale_gradient, value_and_gradients


class Batch(NamedTuple):
    states: Tensor
    actions: Tensor
    rewards: Tensor
    next_states: Tensor
    goes_on: Tensor


def td_loss(answer: Any, case: Record, device: torch.device) -> Record:
    nets = {
        name: loaded(nn.Embedding(*table.shape), {"weight": table}, device) for name, table in case["tables"].items()
    }
    batch = Batch(**{name: part.to(device) for name, part in case["batch"].items()})
    loss = answer(nets["policy_net"], nets.get("target_net", nets["policy_net"]), batch)
    return value_and_gradients(loss, {name: net.weight for name, net in nets.items()})


def ppo_loss(answer: Any, case: Record, device: torch.device) -> Record:
    leaves = leaves_of(case, device, "new", "old")
    loss = answer(leaves["new"].clone(), leaves["old"].clone(), case["advantages"].to(device))
    return value_and_gradients(loss, leaves)


def codebook_loss(answer: Any, case: Record, device: torch.device) -> Record:
    leaves = leaves_of(case, device, "encoded", "codebook")
    return value_and_gradients(answer(leaves["encoded"].clone(), leaves["codebook"]), leaves)


def test_target_stands_still(answer: Any, case: Record, device: torch.device) -> Record:
    def loss_of(policy_net: nn.Module, target_net: nn.Module, batch: Batch) -> Tensor:
        predicted = policy_net(batch.states).gather(1, batch.actions[:, None]).squeeze(1)
        best = policy_net(batch.next_states).argmax(dim=1, keepdim=True)
        ahead = target_net(batch.next_states).gather(1, best).squeeze(1)
        if not case["prediction"]:
            predicted = predicted.detach() + 0 * predicted  # a gradient of zero, where None would be easy to see
        return nn.functional.mse_loss(predicted, batch.rewards + batch.goes_on * scale_gradient(ahead, case["target"]))

    return run_test(answer, loss_of)
