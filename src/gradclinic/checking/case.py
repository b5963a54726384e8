"""Takes an answer to a mystery case, and returns a verdict for each of the case's faults.

A case stores fixed inputs, and the numbers that each mixture (subset) of its faults gives on them.
An answer has repaired a fault if it behaves like some mixture without that fault.
"""

import base64
import textwrap
import zlib
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradclinic.checking import case_probe, wire
from gradclinic.checking.judging import Exercise
from gradclinic.checking.observing import observe
from gradclinic.checking.probing import Mistake, Record
from gradclinic.checking.starter import is_starter
from gradclinic.checking.verdict import SECONDS, VISIBLE_SEED, Verdict, conclude
from gradclinic.common.versioned import Format
from gradclinic.errors import ClinicError

ANSWER, FORMAT = "Trainer", Format()


@dataclass(frozen=True)
class Evidence:
    inputs: Record
    expected: Tensor  # by device, by mixture (bit n is fault n), and then as the probe's "numbers"
    starter: str
    tolerance: float = 5e-3
    faults: list[list[str]] = field(default_factory=list)  # each one's kind and explanation; only in a course's copy

    def pack(self) -> str:
        data = zlib.compress(wire.encode(FORMAT.stamped(asdict(self))), 9)
        return "\n".join(textwrap.wrap(base64.b64encode(data).decode(), 116))

    @classmethod
    def unpack(cls, text: str) -> "Evidence":
        try:
            stored = wire.decode(zlib.decompressobj().decompress(base64.b64decode(text), 2**24))
            return cls(**FORMAT.migrated(stored, "This case"))
        except (ValueError, KeyError, TypeError, AttributeError, zlib.error):
            raise ClinicError("The cell that holds this case's numbers is damaged. Undo your edit of it.") from None

    @property
    def names(self) -> list[str]:
        return [f"{ANSWER}-fault{number}" for number in range(1, self.expected.shape[1].bit_length())]

    def exercises(self) -> list[Exercise]:
        hints = ("", "", "")
        judges = (partial(self._judge, index) for index in range(len(self.names)))
        return [
            Exercise(name, lambda: [self.inputs], judge, hints, "")
            for name, judge in zip(self.names, judges, strict=True)
        ]

    def verdict(self, name: str, answer: Any, seconds: float = SECONDS) -> Verdict:
        exercise = self.exercises()[self.names.index(name)]
        observations = observe(case_probe.Trainer, answer, [self.inputs], VISIBLE_SEED, seconds)
        return conclude(
            f"mystery/{name}", exercise, [self.inputs], observations, is_starter(self.starter, name, answer)
        )

    def _judge(self, index: int, case: Record, seen: Record) -> None:
        gaps = differences(seen["numbers"], self.expected[int(seen["second"])])
        matching = [mixture for mixture, gap in enumerate(gaps) if gap.max() <= self.tolerance]
        if any(not mixture >> index & 1 for mixture in matching):
            return
        if matching:
            kind, why = self.faults[index] if self.faults else ("not-repaired", "")
            raise Mistake(kind, f"This fault is still there. {why}".strip())
        nearest = min(gaps, key=lambda gap: int((gap > self.tolerance).sum()))
        row, column = (nearest > self.tolerance).nonzero()[0].tolist()
        update, weight = divmod(row, len(case["weights"]))
        what = f"{('gradient', 'change')[column]} of `{list(case['weights'])[weight]}`"
        raise Mistake(
            "new-fault",
            "Your program computes something that is neither the statement nor what was handed out, so no repair can "
            f"be confirmed. The first difference is the {what}, in update {update + 1}.",
        )


def differences(numbers: Tensor, expected: Tensor) -> Tensor:
    """Returns the relative error of the gradient and of the weight's change, for each mixture, weight and update."""
    sizes = expected[..., 0]
    floor = 1e-2 * sizes.amax(dim=-2, keepdim=True) + 1e-6  # below this, a gradient is what rounding left of zero
    return ((numbers - expected).abs().amax(dim=-1) / torch.maximum(sizes, floor)).nan_to_num(torch.inf)
