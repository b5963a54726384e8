"""Runs the learner's losses and test, and records each loss's value, its gradients and whether it is a leaf."""

from typing import Any

import torch
from torch import Tensor

from gradclinic.checking.probing import Record, leaf, leaves_of, run_test, value_and_gradients


def _backward(loss: Any, leaves: dict[str, Tensor]) -> Record:
    return value_and_gradients(loss, leaves) | {"requires_grad": loss.requires_grad, "leaf": loss.is_leaf}


def reinforce_loss(answer: Any, case: Record, device: torch.device) -> Record:
    leaves = leaves_of(case["weights"], device)
    saved = []
    for state, action in zip(case["states"].to(device), case["actions"], strict=True):
        logits = leaves["policy.weight"] @ state + leaves["policy.bias"]
        saved.append(logits.log_softmax(dim=0)[action].reshape(case["shape"]))
    return _backward(answer(saved, case["returns"]), leaves)


def alignment_loss(answer: Any, case: Record, device: torch.device) -> Record:
    leaves = leaves_of(case["weights"] | {"targets": case["targets"]}, device)
    return _backward(answer(leaves["angle"], leaves["shift"], case["points"].to(device), leaves["targets"]), leaves)


def test_no_cut(answer: Any, case: Record, device: torch.device) -> Record:
    def loss_of(weights: Tensor) -> Tensor:
        offsets = weights - case["weights"].to(weights)
        terms = case["slopes"].to(weights) * offsets.sin() + 0.5 * offsets.square()
        terms = torch.stack([term.detach() if index in case["cut"] else term for index, term in enumerate(terms)])
        if case["new_leaf"] == "terms":
            terms = terms.detach().requires_grad_()
        loss = terms.sum() + 0.1 * weights.square().sum() if case["penalty"] else terms.sum()
        return loss.detach().requires_grad_() if case["new_leaf"] == "loss" else loss

    return run_test(answer, loss_of, leaf(case["weights"], device))
