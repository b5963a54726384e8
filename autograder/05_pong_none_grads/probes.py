"""Runs the learner's losses, parallel step and test, and records the gradients and the actions that were drawn.

No probe needs the emulator or starts a process: leaves stand in for the network, and pickling for the workers.
"""

import io
import pickle
from collections.abc import Callable, Iterable, Iterator
from types import CellType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from gradclinic.checking.probing import (
    Mistake,
    Record,
    copied_gradients,
    gradients_of,
    leaf,
    leaves_of,
    loaded,
    only_call,
    run_test,
    scale_gradient,
)


def a2c_loss(answer: Any, case: Record, device: torch.device) -> Record:
    leaves = leaves_of(case["outputs"], device)
    steps = [list(leaves[name].clone()) for name in ("log_probs", "values", "entropies")]
    loss = answer(*steps, case["returns"].to(device))
    return {"gradients": gradients_of(loss, leaves), "loss": loss}


def rollout_loss(answer: Any, case: Record, device: torch.device) -> Record:
    logits, played = leaf(case["logits"], device), []

    def play(actions: Tensor) -> Tensor:
        if actions.shape != logits.shape[:2]:
            message = f"`play` expects actions of shape {tuple(logits.shape[:2])}, but got {tuple(actions.shape)}."
            raise Mistake("wrong-shape", message)
        played.append(actions.clone())
        rewards: Tensor = case["payoffs"].to(device).gather(2, actions.unsqueeze(2)).squeeze(2)
        return rewards

    gradients = gradients_of(answer(logits.log_softmax(dim=2), play, case["gamma"]), {"log_policy": logits})
    return {"gradients": gradients, "actions": only_call("play", played)}


def send(value: Any) -> Any:
    """A copy by pickle. As in loky, a notebook's function travels too, with copies of what it has captured.

    cloudpickle would do this, but the checks must run on a machine that has only torch.
    """
    code: list[Any] = []

    class Sender(pickle.Pickler):
        def persistent_id(self, part: Any) -> Any:
            is_code = isinstance(part, (FunctionType, type))
            if not is_code or (part.__module__ != "__main__" and "<locals>" not in part.__qualname__):
                return None
            if part in code:
                return code.index(part), None
            code.append(part)
            return len(code) - 1, [cell.cell_contents for cell in getattr(part, "__closure__", None) or ()]

    class Receiver(pickle.Unpickler):
        def persistent_load(self, sent: Any) -> Any:
            index, captured = sent
            if captured:
                old, cells = code[index], tuple(map(CellType, captured))
                code[index] = FunctionType(old.__code__, old.__globals__, None, old.__defaults__, cells)
            return code[index]

    parcel = io.BytesIO()
    Sender(parcel).dump(value)
    return Receiver(io.BytesIO(parcel.getvalue())).load()


def share_the_work(answer: Any, case: Record, device: torch.device) -> Record:
    features, outputs = case["sizes"]
    model = loaded(nn.Sequential(nn.Linear(features, 4), nn.Tanh(), nn.Linear(4, outputs)), case["weights"], device)
    for name, parameter in model.named_parameters():
        parameter.grad = case["stale"][name].to(device) if case["stale"] else None
    jobs = 0

    def pool_map(function: Callable[..., Any], *columns: Iterable[Any]) -> Iterator[Any]:
        nonlocal jobs
        results = []
        for arguments in zip(*columns, strict=False):
            their_function, their_arguments = send((function, arguments))
            results.append(send(their_function(*their_arguments)))
        jobs += len(results)
        return iter(results)

    inputs, targets = ([batch.to(device) for batch in case[name]] for name in ("inputs", "targets"))
    answer(model, inputs, targets, pool_map)
    return {"gradients": copied_gradients(model), "weights": dict(model.state_dict()), "jobs": jobs}


def test_a2c_loss(answer: Any, case: Record, device: torch.device) -> Record:
    def loss_of(log_probs: list[Tensor], values: list[Tensor], entropies: list[Tensor], returns: Tensor) -> Tensor:
        log_prob, value, entropy = map(torch.stack, (log_probs, values, entropies))
        actor, baseline, critic, bonus = case["factors"]
        returns = returns.detach().requires_grad_()  # as in the report, so that backward never raises
        terms = -scale_gradient(log_prob, actor) * (returns - scale_gradient(value, baseline))
        terms = terms + 0.5 * (scale_gradient(value, critic) - returns).square()
        return (terms - 0.01 * scale_gradient(entropy, bonus)).mean()

    return run_test(answer, loss_of, device)
