"""Runs the learner's losses and test, and records values and gradients."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gradclinic.checking.probing import Record, leaf, leaves_of, run_test, value_and_gradients


def critic_loss(answer: Any, case: Record, device: torch.device) -> Record:
    values = leaf(case["values"], device)
    return value_and_gradients(answer(values, case["returns"].to(device)), {"values": values})


def replay_loss(answer: Any, case: Record, device: torch.device) -> Record:
    leaves = leaves_of(case, device, "q", "next_q")
    loss = answer(*leaves.values(), *(case[name].to(device) for name in ("actions", "rewards", "weights")))
    return value_and_gradients(loss, leaves)


def test_pairing(answer: Any, case: Record, device: torch.device) -> Record:
    def loss_of(values: Tensor, returns: Tensor) -> Tensor:
        values, returns = values.to(device, torch.float32), returns.to(device, torch.float32)
        if case["paired"]:
            values = values.reshape(returns.shape)
        if not case["warns"]:
            values, returns = torch.broadcast_tensors(values, returns)
        loss: Tensor = getattr(F, case["function"])(values, returns, reduction=case["reduction"])
        return loss.cpu()

    return run_test(answer, loss_of)
