"""Compares what a probe recorded with what a judge expects, and raises Mistake. A course keeps a copy."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gradclinic.checking.probing import Gradients, Mistake, Record, Weights

with suppress(ImportError):  # older judges import it from here; in the sandbox it is hidden
    from gradclinic.checking.references import finite_differences  # noqa: F401

SOUND = "false-alarm"  # the kind of a stand-in that a learner's test must pass


@dataclass(frozen=True)
class Exercise:
    name: str  # of the learner's function or class, and of its probe
    cases: Callable[[], list[Record]]  # draws inputs from torch's generator, which is seeded for it
    judge: Callable[[Record, Record], None]  # (case, what the probe saw); raises Mistake
    hints: tuple[str, str, str]
    explanation: str


def weights_of(module: nn.Module) -> Weights:
    return dict(module.state_dict())


def is_close(got: Tensor | float | None, expected: Tensor | float, tolerance: float = 2e-3) -> bool:
    """Close as a whole, relative to the expected size. The default allows for float32 on any device."""
    if got is None:
        return False
    got, expected = torch.as_tensor(got).double(), torch.as_tensor(expected).double()
    if got.shape != expected.shape:
        return False
    return bool((got - expected).norm() <= tolerance * expected.norm() + 1e-5)


def all_close(got: Gradients, expected: Mapping[str, Tensor]) -> bool:
    return all(is_close(got[name], wanted) for name, wanted in expected.items())


def is_silent(gradient: Tensor | None, beside: Tensor | None = None) -> bool:
    """None, or zero up to the rounding of terms that cancel: terms of about the size of `beside`, or of 1."""
    return gradient is None or bool(gradient.norm() <= (1e-6 if beside is None else 1e-4 * beside.norm()))


def expect_value(got: Tensor | float, right: Tensor, message: str) -> None:
    """For a value that the repair must not change. `message` may show `{got}` and `{right}`."""
    if not is_close(got, right):
        raise Mistake("value-changed", message.format(got=got, right=right))


def expect_gradients(got: Gradients, expected: Mapping[str, Tensor]) -> None:
    """The general comparison. A judge calls it last, after looking for its lesson's own mistakes."""
    wrong = [name for name in expected if not is_close(got[name], expected[name])]
    if not wrong:
        return
    if missing := [name for name in wrong if got[name] is None]:
        raise Mistake("none", f"The gradient is None for {_listed(missing)}: backward never got there.")
    found = {name: gradient for name in wrong if (gradient := got[name]) is not None}
    if broken := [name for name in wrong if not found[name].isfinite().all()]:
        raise Mistake("not-finite", f"The gradient holds NaN or inf for {_listed(broken)}.")
    if silent := [name for name in wrong if is_silent(found[name], beside=expected[name])]:
        raise Mistake("zero", f"The gradient is zero for {_listed(silent)}, where it should not be.")

    name = wrong[0]
    ours, theirs = expected[name].double().flatten(), found[name].double().flatten()
    if ours.shape != theirs.shape:
        raise Mistake("wrong-shape", f"The gradient of `{name}` has the shape {tuple(found[name].shape)}.")
    factor = float(ours @ theirs / (ours @ ours))
    if all(is_close(found[other], factor * expected[other]) for other in wrong):
        if abs(factor + 1) < 0.01:
            raise Mistake("wrong-sign", f"The gradient of {_listed(wrong)} is the exact opposite of the right one.")
        raise Mistake(
            "wrong-scale",
            f"The gradient of {_listed(wrong)} is {factor:.3g} times the right one. "
            "Compare the sums, means and factors with the exercise's formula.",
        )
    worst = int((ours - theirs).abs().argmax())
    raise Mistake(
        "wrong-values",
        f"Gradient arrives, but it is wrong for {_listed(wrong)}. "
        f"One entry of `{name}` is {theirs[worst]:.4g}, where {ours[worst]:.4g} is right.",
    )


def expect_normal(noise: Tensor, message: str) -> None:
    """For draws, one in each row, measured in standard deviations from their mean. Give it 500 numbers or more.

    Each of the ten comparisons fails on true draws with a probability below 2 exp(-32), by Chernoff's bound (for the
    spread, Laurent and Massart's). That is below 1e-12 in all.
    """
    margin, count = 32.0, noise.numel()
    excess, width = float(noise.square().sum()) - count, 2 * math.sqrt(count * margin)
    if not (abs(float(noise.sum())) < math.sqrt(2 * margin * count) and -width < excess < width + 2 * margin):
        found = f"they average {noise.mean():.2f} with a spread of {noise.std():.2f}, not 0 and 1"
        raise Mistake("not-sampled", f"{message} Measured in standard deviations from its mean, {found}.")
    events = [("lie above the mean", noise > 0, 0.5)]
    events += [
        (f"lie over {limit} standard deviations from the mean", noise.abs() > limit, math.erfc(limit / math.sqrt(2)))
        for limit in (0.25, 0.5, 1.0, 1.75, 2.5, 3.5)
    ]
    if noise.shape[1] > 1:
        events += [("have their first two entries on the same side of the mean", noise[:, 0] * noise[:, 1] > 0, 0.5)]
    for event, happened, chance in events:
        share = happened.double().mean()
        divergence = share.xlogy(share / chance) + (1 - share).xlogy((1 - share) / (1 - chance))
        if happened.numel() * divergence > margin:
            raise Mistake("not-sampled", f"{message} {share:.1%} of them {event}, where {chance:.1%} should.")


class StandIns:
    """The programs that a learner's test is run on. It must pass the sound ones, and fail the others.

    A row holds a value for each of `keys`, then SOUND or the kind of mistake that passing it is, then the text
    for `{}` in `rejects` or `accepts`. Only the values go into a case, and so reach the learner's process.
    """

    def __init__(self, keys: tuple[str, ...], *rows: tuple[Any, ...], rejects: str, accepts: str) -> None:
        self.keys, self.rows, self.rejects, self.accepts = keys, rows, rejects, accepts

    def cases(self) -> list[Record]:
        return [dict(zip(self.keys, row[:-2], strict=True)) for row in self.rows]

    def judge(self, case: Record, seen: Record) -> None:
        kind, text = self.rows[self.cases().index({key: case[key] for key in self.keys})][-2:]
        if kind == SOUND and raised_false_alarm(seen):
            raise Mistake(kind, self.rejects.format(text))
        if kind != SOUND:
            expect_objection(seen, kind, self.accepts.format(text))


def expect_objection(seen: Record, kind: str, message: str) -> None:
    """For what `run_test` saw on faulty code. As under pytest, what a test returns does not count."""
    if seen["objected"]:
        return
    advice = "A test fails only by raising an error, so use `assert` on its verdict."
    if seen.get("returned") is False:
        raise Mistake("returns-its-verdict", f"On faulty code, your test returned False and raised nothing. {advice}")
    raise Mistake(kind, f"{message} It returned True. {advice}" if seen.get("returned") else message)


def raised_false_alarm(seen: Record) -> bool:
    """For what `run_test` saw on sound code. A test that crashed there is told its error instead."""
    if seen["error"]:
        raise Mistake("crashed", f"On sound code, your test raised {seen['error']}")
    return bool(seen["objected"])


def _listed(names: list[str]) -> str:
    shown = ", ".join(f"`{name}`" for name in names[:4])
    return shown if len(names) <= 4 else f"{shown} and {len(names) - 4} more"
