"""Compares what a panel says with an independent look at the same run, which uses no hook and no `diagnose`."""

import os
import random
import sys
from itertools import combinations
from unittest.mock import patch

import pytest
from torch import Tensor, nn

from gradclinic.gradients.readings import Status
from gradclinic.running.isolation import Isolation

MANY = 128  # more combinations take minutes, so a sample stands in unless EVERY_COMBINATION is set


def every_label_agrees_with_the_run(lesson):
    choices = (on for count in range(len(lesson.switches) + 1) for on in combinations(lesson.switches, count))
    allowed = ["".join(on) for on in choices if not lesson.program.clash(*(lesson.switches[letter] for letter in on))]
    if len(allowed) > MANY and not os.environ.get("EVERY_COMBINATION"):
        allowed = [on for on in allowed if len(on) < 2] + random.Random(0).sample(allowed, 16)
    for on in allowed:
        _compare(lesson.outcome(on or "-"), *_look(lesson.switched(on)[lesson.entry]), on)


def _look(program):
    """The program's parameters by name, those whose `.grad` each backward pass changed, and its error."""
    passes, variables, backward = [], {}, Tensor.backward

    def parameters():
        models = {name: value for name, value in variables["frame"].f_locals.items() if isinstance(value, nn.Module)}
        prefixes = [(name if len(models) > 1 else "", model) for name, model in models.items()]
        return {name: each for prefix, model in prefixes for name, each in model.named_parameters(prefix)}

    def gradients():
        return {name: (each.grad, each.grad is not None and each.grad._version) for name, each in parameters().items()}

    def watched(*arguments, **options):
        before, raised = gradients(), True
        try:
            backward(*arguments, **options)
            raised = False
        finally:
            after = gradients()
            changed = {
                name
                for name, (new, version) in after.items()
                if new is not before[name][0] or version != before[name][1]
            }
            passes.append((changed, raised))

    def on_call(frame, *_):
        variables["frame"] = frame
        sys.setprofile(None)

    error = None
    with Isolation(0).turn() as device, patch.object(Tensor, "backward", watched):
        try:
            sys.setprofile(lambda frame, *_: frame.f_code is program.__code__ and on_call(frame))
            program(device)
        except Exception as raised:
            error = raised
    return parameters(), passes, error


def _compare(outcome, parameters, passes, error, on):
    assert outcome.error.startswith(type(error).__name__) if error else not outcome.error, on
    arrived = set().union(*(changed for changed, _ in passes))
    readings = {each.name: each for each in outcome.readings if each.status is not Status.NOT_A_PARAMETER}
    assert readings.keys() == parameters.keys(), on
    for name, reading in readings.items():
        gradient = parameters[name].grad
        if gradient is None:
            assert reading.status is (Status.NONE if parameters[name].requires_grad else Status.FROZEN), (on, name)
        elif not gradient.isfinite().all():
            assert reading.status is Status.NOT_FINITE, (on, name)
        else:
            assert (reading.status, reading.norm) == (
                Status.FLOWING if gradient.any() else Status.ZERO,
                pytest.approx(gradient.double().norm().item(), abs=0),
            ), (on, name)
        assert (reading.history != "never arrived") == (name in arrived), (on, name)
        first = next(other for other, each in parameters.items() if each is parameters[name])
        assert reading.same_as == (first if first != name else ""), (on, name)
    shown = passes[-1][0] if outcome.graph.has_failed else arrived
    assert not outcome.graph.has_failed or passes[-1][1], on
    for layer in (node.name for node in outcome.graph.nodes if node.kind == "parameter"):
        names = [name for name in parameters for part in layer.split(" = ") if part in (name, name.rpartition(".")[0])]
        if names and any(source == layer for source, _ in outcome.graph.edges):
            is_taken = any(source == layer for source, _ in outcome.graph.taken)
            assert is_taken == any(name in shown for name in names), (on, layer)
