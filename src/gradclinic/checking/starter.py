"""Takes an answer, and tells whether it is still the starter. This only changes the wording of a failed check."""

from inspect import CO_OPTIMIZED, isclass, isfunction, unwrap
from types import CodeType, FunctionType
from typing import Any

from gradclinic.common.notebook import answer_to
from gradclinic.running.cells import compile_cell


def is_starter(source: str, exercise: str, answer: Any) -> bool:
    if not source or not (functions := _functions(answer)):
        return False
    current = {**functions[0].__globals__, answer_to(exercise): answer}  # the cell may define helpers beside the answer
    for code in _nested(compile_cell(source)):
        handed_out = [code] if code.co_flags & CO_OPTIMIZED else _nested(code)  # a function, or a class
        now = [function.__code__ for function in _functions(current.get(code.co_name))]
        if list(map(_bytecode, handed_out)) != list(map(_bytecode, now)):
            return False
    return True


def _functions(value: Any) -> list[FunctionType]:
    members = vars(value).values() if isclass(value) else [value]
    found = [unwrap(getattr(member, "fget", member)) for member in members]
    return [f for f in found if isfunction(f) and not f.__code__.co_name.startswith("__annotate")]


def _nested(code: CodeType) -> list[CodeType]:
    found = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [inner for inner in found if not inner.co_name.startswith(("<", "__annotate"))]


def _bytecode(code: CodeType) -> tuple[Any, ...]:
    """Returns the bytecode without positions, so that comments and blank lines do not count as an attempt."""
    constants = [_bytecode(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
    return code.co_code, code.co_names, constants
