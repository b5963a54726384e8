"""Finds a custom Function whose backward never reads its argument. Other mistakes there need `gradcheck`."""

import dis
import inspect

from gradclinic.diagnosis import sites
from gradclinic.diagnosis.events import Backward
from gradclinic.diagnosis.record.graph import Node
from gradclinic.diagnosis.record.tags import Mark
from gradclinic.diagnosis.report import Kind
from gradclinic.diagnosis.rule import Rule
from gradclinic.diagnosis.sites import Site


class CustomBackward(Rule):
    kinds = {
        "backward-ignores-gradient": Kind(
            "A custom backward does not use the gradient that it is given",
            "Multiply the local derivative by the incoming gradient, and test the Function with `gradcheck`.",
        ),
    }

    def after_backward(self, backward: Backward) -> None:
        for node in backward.ran if backward.is_measured else ():
            if node.function and (mark := _ignored_gradient(node)):
                backward.loss.marks[mark[:2]] = mark


def _ignored_gradient(node: Node) -> Mark | None:
    if not any(node.sent) or all(pair == (1, 1) for pair in node.arrived or ()):
        return None  # it stops the gradient on purpose, or is the loss itself
    code = getattr(inspect.unwrap(node.function.backward), "__code__", None)
    if code is None or sites.owner_of(code.co_filename) != sites.USER or code.co_argcount < 2:
        return None
    gradients, instructions = set(code.co_varnames[1 : code.co_argcount]), list(dis.get_instructions(code))
    for instruction in instructions:
        names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
        if "LOAD" in instruction.opname and instruction.opname != "LOAD_CONST" and gradients.intersection(names):
            return None
    line = max(each.positions.lineno or 0 for each in instructions if each.positions and "RETURN" in each.opname)
    evidence = (
        f"`{node.function.__name__}.backward` never reads `{code.co_varnames[1]}`, so its result ignores the loss."
    )
    return Mark("backward-ignores-gradient", Site(code.co_filename, line), evidence, node.owner.live)
