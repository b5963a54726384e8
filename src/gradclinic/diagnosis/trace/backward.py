"""A backward pass in; out come what its loss could reach, and the gradients at its nodes and leaves."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradclinic.diagnosis.events import Backward, Events
from gradclinic.diagnosis.record import values
from gradclinic.diagnosis.record.graph import Node, walk
from gradclinic.diagnosis.record.run import Loss, Run
from gradclinic.diagnosis.record.tags import Tag, merge
from gradclinic.diagnosis.sites import Site

MAX_MEASUREMENTS = 12  # for each line that calls backward


class Running(NamedTuple):
    event: Backward
    roots: list[Any]
    handles: list[Any]  # of the hooks on its nodes


class BackwardPasses:
    def __init__(self, run: Run, events: Events, safely: Callable[..., Any]) -> None:
        self.run, self.events, self._safely = run, events, safely
        self.will_measure = False  # the latest loss, at its next pass; its operations then need their exact lines
        self._to_measure: dict[Loss, bool] = {}

    def begin(self, outputs: list[Any], wanted: tuple[Any, ...], accumulates: bool, site: Site) -> Running:
        run, tagger = self.run, self.run.tagger
        loss = run.losses.get(site) or run.losses.setdefault(site, Loss(site))
        tags = [tagger.of(x, site) if isinstance(x, Tensor) else tagger.behind(x.node) for x in outputs]
        live = 0
        for tag in tags:
            live |= tag.live
            _record(loss, tag, run.steps)
        loss.passes += 1
        loss.live |= live
        loss.empty += not live and (accumulates or not any(isinstance(x, Tensor) and x.requires_grad for x in outputs))
        run.latest_live = live
        leaves = run.leaves.among(live)
        if wanted:
            leaves = [leaf for leaf in leaves if any(leaf.tensor() is x for x in wanted)]
        roots = [node for x in outputs if (node := x.grad_fn if isinstance(x, Tensor) else x.node) is not None]
        is_due = loss.measurements < MAX_MEASUREMENTS and bool(self._to_measure.get(loss) or live & ~loss.measured)
        current = Running(event := Backward(loss, tags, live, leaves, accumulates, is_due and accumulates), roots, [])
        if is_due or any(tag.has_watched for tag in tags):
            event.nodes = walk(roots, tagger, site)
        if is_due:
            loss.measurements, loss.measured = loss.measurements + 1, loss.measured | live
        for node in event.nodes if accumulates else ():
            if is_due or node.owner.is_watched and node.leaf is None:
                hook = partial(self._safely, "a backward pass", _measure, node, event.ran)
                current.handles.append(node.grad_fn.register_hook(hook))
        return current

    def end(self, event: Backward) -> None:
        for tag in event.tags:
            tag.is_spent = tag.live > 0
        if event.accumulates:
            gradients = [None if (tensor := leaf.tensor()) is None else tensor.grad for leaf in event.leaves]
            sizes = iter(values.norms([gradient for gradient in gradients if gradient is not None]))
            for leaf, gradient in zip(event.leaves, gradients, strict=True):
                leaf.size = 0.0 if gradient is None else next(sizes)
        self.events.send("after_backward", event)
        self.run.passes += 1
        for leaf in event.leaves:
            leaf.passes += event.accumulates
            leaf.differentiated |= not event.accumulates
        if event.accumulates:
            self.run.backward_calls += 1
            self.will_measure = event.measure_next and event.loss.measurements < MAX_MEASUREMENTS
            self._to_measure[event.loss] = event.measure_next

    def failed(self, current: Running, error: Exception) -> None:
        self.run.has_crashed = True
        current.event.nodes = walk(current.roots, self.run.tagger, current.event.loss.site)
        self.events.send("backward_failed", current.event, error)


def _measure(node: Node, ran: list[Node], sent: tuple[Tensor | None, ...], arrived: tuple[Tensor | None, ...]) -> None:
    node.sent = [values.peak(gradient) for gradient in sent]
    node.arrived = [values.extremes(gradient) for gradient in arrived]
    node.is_half = any(each is not None and each.dtype == torch.float16 for each in (*sent, *arrived))
    ran.append(node)


def _record(loss: Loss, tag: Tag, step: int) -> None:
    if tag.trails:
        loss.reached_by.update(tag.trails.keys())
        loss.fresh.update(cut for cut, trail in tag.trails.items() if trail.step == step)
        merge(loss.trails, {cut: trail._replace(step=0) for cut, trail in tag.trails.items()}, 0, 0, loss.site)
    for mark in tag.marks:
        loss.marks.setdefault(mark[:2], mark)
