"""Takes a notebook, and returns the steps of a second try: its cells in order, without the lesson's ungraded ones."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gradclinic.checking.saved.answers import MAX_CELL_CHARACTERS, Submission
from gradclinic.checking.saved.statements import Statement, is_python, statements_in
from gradclinic.common.notebook import UNGRADED_TAGS, Cell, Notebook

LOOKS_UP_BY_TEXT = {"globals", "vars", "eval", "exec", "get_ipython", "__import__"}


@dataclass(frozen=True)
class Step:
    cell: int  # from 1; 0 for what is restored from the assignment
    source: str
    binds: frozenset[str] = frozenset()
    checks: frozenset[str] = frozenset()  # the answers that it checks
    is_inert: bool = False  # beyond the names that it binds, it cannot change what an answer does


def could_differ(submission: Submission) -> bool:
    """Tells whether running the cells in order could give another result than the first try."""
    given = {statement.meaning for cell in _code(submission.release) for statement in _statements(cell)}
    cells = _code(submission.notebook)
    own = [statement for cell in cells for statement in _statements(cell) if statement.meaning not in given]
    bound = Counter(name for cell in cells for statement in _statements(cell) for name in statement.binds)
    return not all(map(_is_plain, cells)) or any(
        not s.is_inert or s.uses & LOOKS_UP_BY_TEXT or any(bound[name] > 1 for name in s.binds) for s in own
    )


def running_orders(submission: Submission, names: Sequence[str]) -> Iterator[list[Step]]:
    """Yields the steps from top to bottom, and then in the order in which the kernel ran them, if that differs."""
    steps = _steps(submission, names)
    yield steps
    counts = {number: cell.count for number, cell in enumerate(submission.notebook.cells, 1) if cell.count}
    possible = [step for step in steps if step.source or step.cell in counts]
    if (as_run := sorted(possible, key=lambda step: counts.get(step.cell, 0))) != possible:
        yield as_run  # cells without a number come first, so they replace nothing that did run


def _steps(submission: Submission, names: Sequence[str]) -> list[Step]:
    given = _code(submission.release)
    teaching = {_meaning(cell) for cell in given if cell.tags & UNGRADED_TAGS or cell.nbgrader.get("grade")}
    cells = {number: cell for number, cell in enumerate(submission.notebook.cells, 1) if cell.kind == "code"}
    skipped = {n: _statements(cell) for n, cell in cells.items() if _is_plain(cell) and _meaning(cell) in teaching}
    kept = [statement for n, cell in cells.items() if n not in skipped for statement in _statements(cell)]
    needed = _needed(kept, [statement for statements in skipped.values() for statement in statements], in_time=True)
    offered = [statement for cell in given if not cell.nbgrader.get("solution") for statement in _statements(cell)]
    deleted = _needed(kept + needed, offered)
    restored = {*deleted, *_needed(deleted, offered)}  # they run first, so they need their own imports too
    checks = {name: submission.checks_of(name) for name in names}

    steps = [Step(0, statement.source) for statement in offered if statement in restored]
    for number, cell in cells.items():
        statements = [s for s in _statements(cell) if number not in skipped or s in needed]
        source = "\n".join(s.source for s in statements) if number in skipped else cell.source
        binds = frozenset().union(*(s.binds for s in statements))
        checked = frozenset(name for name in names if number in checks[name])
        steps.append(Step(number, source, binds, checked, _is_plain(cell) and all(s.is_inert for s in statements)))
    return [step for step in steps if step.source.strip() or step.checks]


def _needed(running: list[Statement], others: list[Statement], in_time: bool = False) -> list[Statement]:
    """Returns the statements of `others` that define a name which `running` uses but does not define.

    With `in_time`, a definition in `running` counts only if it comes before the name's first use.
    """
    bound: set[str] = set()
    used: set[str] = set()
    for statement in running:
        bound |= statement.binds - used if in_time else statement.binds
        used |= statement.uses
    wanted: set[str] = set()
    found: list[Statement] = []
    while more := {name for statement in running + found for name in statement.uses} - bound - wanted:
        wanted |= more
        made = wanted.intersection(name for s in others if s.kind != "import" for name in s.binds)
        found = [statement for statement in others if statement.binds & wanted or statement.changes & made]
    return found


def _code(notebook: Notebook) -> list[Cell]:
    return [cell for cell in notebook.cells if cell.kind == "code"]


def _statements(cell: Cell) -> tuple[Statement, ...]:
    return statements_in(cell.source) if len(cell.source) <= MAX_CELL_CHARACTERS else ()


def _is_plain(cell: Cell) -> bool:
    return len(cell.source) <= MAX_CELL_CHARACTERS and is_python(cell.source)


def _meaning(cell: Cell) -> tuple[str, ...]:
    return tuple(statement.meaning for statement in _statements(cell))
