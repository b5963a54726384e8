"""Finds gradients that are cleared before any step has used them."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from torch import Tensor

from gradclinic.diagnosis.events import Backward, Operation, Step
from gradclinic.diagnosis.record.leaves import Leaf
from gradclinic.diagnosis.record.run import Loss, Run
from gradclinic.diagnosis.report import Finding, Kind
from gradclinic.diagnosis.rule import Rule, finding, times
from gradclinic.diagnosis.sites import Site


class ClearedGradients(Rule):
    kinds = {
        "zero-grad-misplaced": Kind(
            "Gradients are cleared before a step has used them",
            "Call `zero_grad()` just after `step()`, or before the first `backward()` that the step should use.",
        ),
        "no-step": Kind("This optimizer never takes a step", "Call `step()` after `backward()`."),
    }
    rank = 61

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._before_step: dict[Site, Counter[Leaf]] = defaultdict(Counter)  # between backward and step
        self._before_pass: dict[Site, Counter[Leaf]] = defaultdict(Counter)  # between two passes of the same loss
        self._latest: dict[Leaf, tuple[Loss, int]] = {}  # the pass that gave each its gradient

    def before_backward(self, backward: Backward) -> None:
        this = (backward.loss, backward.live)
        for leaf in backward.leaves if backward.accumulates and not self.run.in_closure else ():
            if leaf.cleared_at and self._latest.get(leaf) == this:
                self._before_pass[leaf.cleared_at][leaf] += 1
            self._latest[leaf] = this

    def on_gradient_read(self, call: Operation, gradient: Tensor | None) -> None:
        """That pass was for an input's gradient, as in adversarial training, and no step need follow it."""
        for leaf in self.run.leaves.among(self.run.latest_live) if gradient is not None else ():
            self._latest.pop(leaf, None)

    def after_step(self, step: Step) -> None:
        for leaf in step.optimizer.leaves:
            if leaf.cleared_at:
                self._before_step[leaf.cleared_at][leaf] += 1

    def findings(self) -> Iterator[Finding]:
        for site, counts in self._before_step.items():
            if leaves := [leaf for leaf in counts if not leaf.updates]:
                evidence = (
                    f"In {times(counts[leaves[0]], leaves[0].steps, 'step')}, the gradient had just been cleared."
                )
                yield finding("zero-grad-misplaced", "problem", site, leaves, evidence)
        for site, counts in self._before_pass.items():
            often = [leaf for leaf, count in counts.items() if count >= max(2, leaf.passes / 2 - 1)]
            lost = [leaf for leaf in often if not (leaf.gradient_is_read or self.run.is_scaled)]
            if leaves := [leaf for leaf in lost if leaf.steps]:
                evidence = f"The gradients of {times(counts[leaves[0]], leaves[0].passes)} never reached a step."
                yield finding("zero-grad-misplaced", "problem", site, leaves, evidence)
            elif leaves := [leaf for leaf in lost if not leaf.changed]:
                is_early = self.run.was_stopped and self.run.steps > 0  # its turn may be yet to come
                evidence = f"Its gradients were computed and cleared {counts[leaves[0]]} times."
                yield finding("no-step", "note" if is_early else "problem", site, leaves, evidence)
