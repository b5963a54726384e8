"""The record of one watched program: its leaves, its cuts, its losses, and what could not be watched."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from torch import Tensor

from gradclinic.diagnosis.record.leaves import Leaf, Leaves
from gradclinic.diagnosis.record.tagger import Tagger
from gradclinic.diagnosis.record.tags import Cut, Mark, Trail
from gradclinic.diagnosis.record.values import version
from gradclinic.diagnosis.sites import Site

HELPER_NAME = re.compile(r"targ|teacher|(?<![a-z])(ema|old|ref|reference|momentum|slow)(?![a-z])", re.IGNORECASE)


@dataclass(eq=False)
class Loss:
    """All the backward passes that one line started."""

    site: Site
    passes: int = 0
    live: int = 0
    empty: int = 0  # passes that could reach no leaf
    trails: dict[Cut, Trail] = field(default_factory=dict)
    reached_by: Counter[Cut] = field(default_factory=Counter)
    fresh: Counter[Cut] = field(default_factory=Counter)  # passes that a cut reached with no optimizer step between
    marks: dict[tuple[str, Site], Mark] = field(default_factory=dict)
    measurements: int = 0  # passes that were measured at every node
    measured: int = 0  # the leaves that those reached


class Run:
    def __init__(self) -> None:
        self.leaves = Leaves()
        self.tagger = Tagger(self.leaves)
        self.cuts: dict[tuple[Site, Site, str], Cut] = {}
        self.left_torch: list[dict[Cut, Trail]] = []  # for each place where values became numbers or arrays
        self.losses: dict[Site, Loss] = {}
        self.passes = self.backward_calls = self.steps = 0  # `passes` counts autograd.grad too
        self.latest_live = 0  # the leaves that the latest pass could reach
        self.in_closure = False  # an optimizer is calling backward, and moves the weights between the calls
        self.is_scaled = False  # by a GradScaler
        self.has_crashed = self.was_stopped = False  # in a backward pass; after the steps that were asked for
        self.unseen: dict[str, Site] = {}  # what the tracer is not made to watch
        self.failures: dict[str, str] = {}  # what it failed on, with the error

    def was_applied(self, gradient: Tensor) -> bool:
        """Whether a step has used this gradient, which has been neither cleared nor added to since."""
        for optimizer in self.leaves.optimizers:
            if (known := optimizer.applied.get(id(gradient))) and known[0]() is gradient:
                return bool(known[1] == version(gradient))
        return False

    def is_helper(self, leaf: Leaf) -> bool:
        """Whether it is like a target network's: set by hand, copied from a trained leaf, or named as its twin."""
        if leaf.changed:
            return True
        trained = [other for other in self.leaves if other.passes and other.optimizer]
        if any(other.bit & leaf.copy_of for other in trained):
            return True
        role = leaf.name.rpartition(".")[2]
        has_twin = any(other.shape == leaf.shape and other.name.rpartition(".")[2] == role for other in trained)
        return has_twin and bool(HELPER_NAME.search(leaf.name))

    @cached_property
    def unexplained(self) -> list[Leaf]:
        """At the end: the leaves that never had a gradient. A rule that knows why takes them out."""
        unreached = (leaf for leaf in self.leaves if not (leaf.passes or leaf.updates or leaf.differentiated))
        return [leaf for leaf in unreached if leaf.trainable and not self.is_helper(leaf)]
