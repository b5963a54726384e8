"""Runs the learner's penalty, gate and test, and records values and gradients."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gradclinic.checking.probing import Mistake, Record, gradients_of, leaf, leaves_of, run_test, value_and_gradients


def disagreement(answer: Any, case: Record, device: torch.device) -> Record:
    leaves = leaves_of(case["logits"], device)
    penalty = answer(leaves["family_logits"], leaves["species_logits"], case["family_of"].to(device))
    return value_and_gradients(penalty, leaves)


def noise_gate(answer: Any, case: Record, device: torch.device) -> Record:
    audio, floor = leaf(case["audio"], device), leaf(case["floor"], device)
    output = answer(audio, floor, case["width"])
    if not isinstance(output, Tensor) or output.shape != audio.shape:
        raise Mistake("not-audio", f"The gate should return a tensor of the shape of `audio`, {tuple(audio.shape)}.")
    loss = (output * case["upstream"].to(device)).sum()
    return {"gradients": gradients_of(loss, {"floor": floor, "audio": audio}), "output": output}


def _choose(logits: Tensor, way: str) -> Tensor:
    soft = logits.softmax(dim=1)
    hard = F.one_hot(logits.argmax(dim=1), logits.shape[1]).to(logits)
    if way == "new leaf":
        return hard.requires_grad_()
    return {"soft": soft, "argmax": hard, "round": soft.round(), "through": hard + (soft - soft.detach())}[way]


def test_penalty_teaches(answer: Any, case: Record, device: torch.device) -> Record:
    def penalty_of(family_logits: Tensor, species_logits: Tensor) -> Tensor:
        if case["ways"] == "lead":
            leads = [(head[:, :1] - head[:, 1:]).sum() for head in (family_logits, species_logits)]
            return 100 + leads[0] + leads[1]
        if case["ways"] == "top":
            return (10 - family_logits.amax(dim=1) - species_logits.amax(dim=1)).mean()
        ways = case["ways"].split("/")
        family, species = _choose(family_logits, ways[0]), _choose(species_logits, ways[-1])
        agreement = (family.repeat_interleave(2, dim=1) * species).sum(dim=1)
        penalty: Tensor = case["weight"] * (1 - agreement[case["ignored"] :].mean())
        return penalty

    return run_test(answer, penalty_of, leaf(case["family_logits"], device), leaf(case["species_logits"], device))
