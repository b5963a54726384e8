"""Splits a cell into top-level statements, each with the global names that it defines and uses. Nothing is run."""

import ast
import dis
import re
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Literal

from gradclinic.errors import describe
from gradclinic.running.cells import without_magics

UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)


@dataclass(frozen=True)
class Statement:
    source: str
    kind: Literal["import", "definition", "other", "broken"]
    binds: frozenset[str] = frozenset()
    changes: frozenset[str] = frozenset()  # as in `name.x = 1`, `name[0] = 1` or `name.append(1)`
    uses: frozenset[str] = frozenset()
    is_inert: bool = False  # it only defines a function, so it matters only to code that names it
    imports: frozenset[tuple[str, str]] = frozenset()  # names and their packages, also under `try` or `if`
    meaning: str = ""  # equal for statements that differ only in layout and comments; for a broken one, its error


@lru_cache(maxsize=256)  # most cells are the same in every submission
def statements_in(source: str) -> tuple[Statement, ...]:
    """Returns the cell's statements. After a syntax error, only the block with the error is marked as broken."""
    with warnings.catch_warnings(action="ignore"):
        tidied = textwrap.dedent(without_magics(source.replace("\xa0", " ").replace("\ufeff", "")))
        for attempt in (source, tidied):
            try:
                return tuple(_parse(attempt))
            except UNPARSABLE:
                continue
        blocks = re.split(r"\n(?=[A-Za-z_@])(?!(?:else|elif|except|finally)\b)", tidied)
        return tuple(statement for block in _with_decorators(blocks) for statement in _parse_or_break(block))


@lru_cache(maxsize=256)
def is_python(source: str) -> bool:
    """Tells whether the cell is plain, valid Python: it has no IPython magic and no syntax error."""
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(source)
    except UNPARSABLE:
        return False
    return True


def _with_decorators(blocks: list[str]) -> Iterator[str]:
    waiting = ""
    for block in blocks:
        waiting += block + "\n"
        if not block.startswith("@"):
            yield waiting
            waiting = ""


def _parse_or_break(block: str) -> list[Statement]:
    try:
        return list(_parse(block))
    except UNPARSABLE as error:
        names = frozenset(re.findall(r"(?m)^\s*(?:def|class)\s+(\w+)", block)[:1])
        return [Statement(block, "broken", names, meaning=describe(error))]


def _parse(source: str) -> Iterator[Statement]:
    lines = re.split(r"\r\n?|\n", source)
    for node in ast.parse(source).body:
        code = compile(ast.Module([node], []), "<cell>", "exec", dont_inherit=True)
        binds = {step.argval for step in dis.get_instructions(code) if step.opname in ("STORE_NAME", "STORE_GLOBAL")}
        text, changes = ast.unparse(node), frozenset(_changed_names(node))
        kind: Literal["import", "definition", "other"] = "other"
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            kind, binds = "import", binds or {"*"}
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            kind, changes, text = "definition", frozenset(), "\n".join(lines[first - 1 : node.end_lineno])
        uses = frozenset(_used_names(code))
        yield Statement(
            text, kind, frozenset(binds), changes, uses, _is_inert(node), frozenset(_imports(node)), ast.dump(node)
        )


def _imports(statement: ast.stmt) -> Iterator[tuple[str, str]]:
    for node in ast.walk(statement):
        for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else []:
            package = getattr(node, "module", None) or alias.name
            yield alias.asname or alias.name.partition(".")[0], package.partition(".")[0]


def _is_inert(node: ast.stmt) -> bool:
    if not isinstance(node, ast.FunctionDef) or node.decorator_list:
        return False
    signature = [part for tree in (node.args, node.returns) if tree for part in ast.walk(tree)]
    return not any(isinstance(part, (ast.Call, ast.NamedExpr)) for part in signature)


def _used_names(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_NAME", "LOAD_GLOBAL"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _used_names(constant)


def _changed_names(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        target: ast.AST | None = None
        if isinstance(node, (ast.Attribute, ast.Subscript)) and isinstance(node.ctx, ast.Store):
            target = node
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            target = node.value.func if isinstance(node.value.func, ast.Attribute) else None
        while isinstance(target, (ast.Attribute, ast.Subscript)):
            target = target.value
        if isinstance(target, ast.Name):
            yield target.id
