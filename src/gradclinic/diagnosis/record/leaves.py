"""The leaves that require gradients, and the optimizers: who holds each, and what has happened to it."""

import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor, nn
from torch.optim import Optimizer

from gradclinic.diagnosis.record.tags import IdentityTable, Tag
from gradclinic.diagnosis.sites import NOWHERE, Site


class Creation(NamedTuple):
    site: Site = NOWHERE
    time: int = -1
    in_forward: bool = False


@dataclass(eq=False)
class OptimizerRecord:
    created: Creation
    site: Site = NOWHERE  # of its step
    steps: int = 0
    leaves: list["Leaf"] = field(default_factory=list)
    applied: dict[int, tuple["weakref.ref[Tensor]", int]] = field(default_factory=dict)  # its last gradients, by id

    @property
    def made_at(self) -> Site:
        return self.created.site.otherwise(self.site)


@dataclass(eq=False)
class Leaf:
    """A parameter, or an input that requires gradients. One that a line makes again and again has one record."""

    bit: int
    tensor: "weakref.ref[Tensor]"
    shape: tuple[int, ...]
    is_parameter: bool
    created: Creation
    first_use: Site
    tag: Tag
    generations: int = 1
    name: str = ""
    held_as: str = ""  # "parameter", "attribute", "container" or "copy", by a module
    held_at: Site = NOWHERE
    optimizer: OptimizerRecord | None = None
    trainable: bool = True

    passes: int = 0  # of backward(), that reached it
    size: float = 0.0  # the norm of its gradient after the latest
    differentiated: bool = False  # autograd.grad was asked for its gradient
    gradient_is_read: bool = False
    is_pending: bool = False  # no step has followed its latest backward pass
    cleared_at: Site | None = None  # where that pending gradient was cleared

    steps: int = 0
    updates: int = 0  # steps at which it had a gradient
    steps_since_backward: int = 0  # not counting the first
    sample: list[float] | None = None  # of its values
    changed: bool = False
    copy_of: int = 0  # the leaves whose values were written into it

    @property
    def label(self) -> str:
        made = f", made at line {self.created.site.line}" if self.created.site.file else ""
        return self.name or f"a {'Parameter' if self.is_parameter else 'tensor'} of shape {self.shape}{made}"

    @property
    def should_learn(self) -> bool:
        """False for an input that requires gradients, and for a frozen parameter."""
        return self.trainable and (self.is_parameter or self.optimizer is not None)

    @property
    def is_stepped(self) -> bool:
        return self.optimizer is not None and self.optimizer.steps > 0


class Leaves(list[Leaf]):
    def __init__(self) -> None:
        self.optimizers: list[OptimizerRecord] = []
        self.creations, self.by_tensor = IdentityTable(), IdentityTable()
        self._by_optimizer = IdentityTable()
        self._freed: dict[object, list[Leaf]] = {}
        self._by_mask: dict[int, list[Leaf]] = {}

    def enter(self, tensor: Tensor, site: Site) -> Leaf:
        leaf: Leaf | None = self.by_tensor.get(tensor)
        if leaf is not None:
            return leaf
        created, shape = self.creations.get(tensor) or Creation(), tuple(Tensor.size(tensor))
        is_parameter = isinstance(tensor, nn.Parameter)
        freed = self._freed.setdefault((created.site, shape) if created.site.file else (site, is_parameter), [])
        if freed:
            leaf = freed.pop()
            leaf.generations, leaf.sample, leaf.is_pending, leaf.cleared_at = leaf.generations + 1, None, False, None
        else:
            bit = 1 << len(self)
            self.append(leaf := Leaf(bit, weakref.ref(tensor), shape, is_parameter, created, site, Tag(bit)))
        leaf.tensor = weakref.ref(tensor, lambda _: freed.append(leaf))
        self.by_tensor.put(tensor, leaf)
        return leaf

    def record_of(self, optimizer: Optimizer, created: Creation | None = None) -> OptimizerRecord:
        record: OptimizerRecord | None = self._by_optimizer.get(optimizer)
        if record is None:
            created = created or Creation()
            # One that is made anew at every step would otherwise fill the memory.
            record = next((each for each in self.optimizers[100:] if each.created.site == created.site), None)
            if record is None:
                self.optimizers.append(record := OptimizerRecord(created))
            self._by_optimizer.put(optimizer, record)
        return record

    def enter_optimizer(self, optimizer: Optimizer, site: Site) -> None:
        record = self.record_of(optimizer)
        record.leaves = [self.enter(p, site) for group in optimizer.param_groups for p in group["params"]]
        for leaf in record.leaves:
            if not leaf.is_stepped:
                leaf.optimizer = record

    def among(self, mask: int) -> list[Leaf]:
        if (found := self._by_mask.get(mask)) is None:
            if len(self._by_mask) > 256:
                self._by_mask.clear()
            found = self._by_mask[mask] = [leaf for leaf in self if leaf.bit & mask]
        return found

    def living(self) -> Iterator[tuple[Leaf, Tensor]]:
        return ((leaf, tensor) for leaf in self if (tensor := leaf.tensor()) is not None)


def mask_of(leaves: Iterable[Leaf]) -> int:
    return sum({leaf.bit for leaf in leaves})
