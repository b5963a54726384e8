"""Compares the recorded gradient with the closed form for ridge regression, and names the mistake."""

import torch

from gradclinic.checking.judging import Exercise, expect_gradients, is_close
from gradclinic.checking.probing import Mistake, Record


def cases() -> list[Record]:
    return [
        {
            "weight": 0.5 + torch.rand(size),
            "x": torch.randn(rows, size),
            "y": torch.randn(rows) - 3,
            "strength": 0.3 + float(torch.rand(())) / 2,
        }
        for rows, size in ((8, 3), (20, 5), (5, 1))
    ]


def judge(case: Record, seen: Record) -> None:
    weight, x, y = (case[name].double() for name in ("weight", "x", "y"))
    from_error, from_penalty = 2 * x.T @ (x @ weight - y) / len(y), 2 * case["strength"] * weight
    got = seen["gradients"]["weight"]
    if is_close(got, from_error + from_penalty):
        return
    if is_close(got, from_error):
        raise Mistake("penalty-cut", "The gradient is that of the squared error alone. The penalty adds nothing to it.")
    if is_close(got, from_penalty):
        raise Mistake("error-cut", "The gradient is that of the penalty alone. The squared error adds nothing to it.")
    expect_gradients(seen["gradients"], {"weight": from_error + from_penalty})


EXERCISES = [
    Exercise(
        "penalized_loss",
        cases,
        judge,
        hints=(
            "The loss has two terms. Does each of them have a `grad_fn`?",
            "What type is `penalty`? Compare it with `c` in section 3.",
            "`.item()` turns a tensor into a Python number. Leave the penalty as a tensor.",
        ),
        explanation="To autograd a Python number is a constant, and a constant added to a loss changes its value but "
        "not its gradient. The other term kept the gradient alive, so a test for None would have missed this. That is "
        "why every check here compares values. Keep `.item()` for printing and logging.",
    )
]
