"""Runs the learner's functions on small training programs, and records their results and each `.grad` afterwards."""

from typing import Any

import torch
from torch import Tensor, nn

from gradclinic.checking.probing import Gradients, Mistake, Record, copied_gradients, leaf


def _model(case: Record, device: torch.device) -> tuple[nn.Module, dict[str, Tensor]]:
    """With its parameters by role. Their names are shuffled, and say nothing."""
    model = nn.Module()
    model.layers = nn.ParameterDict(
        {
            name: nn.Parameter(leaf(case["weights"][role], device), role != "frozen")
            for role, name in case["names"].items()
        }
    )
    return model, {role: model.get_parameter(f"layers.{name}") for role, name in case["names"].items()}


def _names(result: Any) -> list[str]:
    if not isinstance(result, (list, tuple, set)) or not all(isinstance(name, str) for name in result):
        raise Mistake("not-names", f"Expected a list of parameter names, but got `{result!r:.60}`.")
    return sorted(result)


def unmoved(answer: Any, case: Record, device: torch.device) -> Record:
    model, weights = _model(case, device)
    model.register_buffer("running_mean", torch.zeros(2, device=device))
    calls = []

    def update() -> None:
        calls.append(True)
        for role, weight in weights.items():
            weight.grad = None if role in ("frozen", "by-hand") else torch.ones_like(weight)
            with torch.no_grad():
                weight += case["changes"][role].to(device)

    return {"names": _names(answer(model, update)), "calls": len(calls)}


def taught(answer: Any, case: Record, device: torch.device) -> Record:
    model, weights = _model(case, device)
    if case["leftovers"]:
        weights["first"].grad = torch.ones_like(weights["first"])
    features = {role: weight.sin() for role, weight in weights.items()}
    terms = {
        label: torch.stack([(features[role] * factors.to(device)).sum() for role, factors in row.items()]).sum()
        for label, row in case["terms"].items()
        if row
    }
    numbers = {label: 0.5 for label in case["terms"] if label not in terms}
    try:
        table = answer(model, {**terms, **numbers})
        after = copied_gradients(weights)
        for term in terms.values():
            if term.requires_grad:
                term.backward(retain_graph=True)
    except RuntimeError as error:
        if "a second time" in str(error):
            raise Mistake(
                "graph-freed", "The graph was freed while another term, or the program itself, still needed it."
            ) from None
        if "does not require grad" in str(error):
            raise Mistake(
                "needs-history",
                "Autograd refused a tensor that does not require gradients: a term with no history, or a frozen "
                "parameter. Your instrument should cope with both.",
            ) from None
        raise
    if not isinstance(table, dict) or set(table) != set(case["terms"]):
        raise Mistake("not-a-table", "Return a dict with a list for every term, also for one that teaches nothing.")
    return {"table": {label: _names(names) for label, names in table.items()}, "after": after}


def audit_step(answer: Any, case: Record, device: torch.device) -> Record:
    _, weights = _model(case, device)
    optimizer = torch.optim.SGD([{"params": [weight]} for weight in weights.values()], lr=0.2)
    for role, leftover in case["leftovers"].items():
        weights[role].grad = leftover.to(device).clone()
    steps: list[Gradients] = []

    def loss() -> Tensor:
        misses = [(weights[role] - target.to(device)).square().sum() for role, target in case["targets"].items()]
        return 0.5 * torch.stack(misses).sum()

    def update() -> None:
        if case["clears"] == "before":
            optimizer.zero_grad()
        torch.autograd.backward(case["scale"] * loss())
        steps.append(copied_gradients(weights))
        optimizer.step()
        if case["clears"] == "after":
            optimizer.zero_grad(set_to_none=False)

    result = answer(optimizer, loss(), update)
    try:
        cosine, ratio = map(float, result)
    except (TypeError, ValueError):
        raise Mistake("not-a-pair", f"Return the cosine and the ratio, and not `{result!r:.60}`.") from None
    return {"cosine": cosine, "ratio": ratio, "calls": len(steps), "gradients": steps[0] if steps else {}}
