"""Turns a case into the learner's notebook, the solution and the answer key."""

import difflib
import time
from pathlib import Path

import nbformat
from nbformat import NotebookNode, from_dict
from nbformat.v4 import new_markdown_cell, new_notebook

from gradclinic.authoring.source import KERNEL, code_cell, marking
from gradclinic.checking.case import ANSWER
from gradclinic.content import lessons_by_kind
from gradclinic.errors import ClinicError
from gradclinic.mystery.design import IMPORTS
from gradclinic.mystery.generate import TRAINING, Case

POINTS = 3  # for each fault
KEY_TITLE = "## The faults"
COUNTS = {1: "one fault", 2: "two faults", 3: "three faults"}


def compose(case: Case, name: str, worked: bool) -> NotebookNode:
    count, statement = COUNTS[len(case.faults)], "\n".join(f"- {line}" for line in case.design.statement)
    opening = f"""\
# A mystery case

{case.design.story} Somebody wrote a program to learn that.
It runs without an error, and it does not do what they meant.

**It has {count}.** Other lines only look suspicious, and are needed. `collect` and `train` are sound.

## What the program should compute

{statement}

All of this holds on the CPU and on any other device."""
    rules = """\
## The program

Edit it in any way that you like, but keep `Trainer`, its `update`, and `self.model`
with the names and sizes of its layers.
The check builds `Trainer(device)`, sets its weights, calls `update`
on three fixed batches, and compares the gradients and the changes of the weights."""
    looking = """\
## Investigate

The panel runs the program as you last ran its cell. `diagnose` may help too, but it cannot know what was meant."""
    checking = """\
## Check

There is a check for each fault, in no particular order.
An edit that brings in a new fault fails them all, and the check says so."""
    cells = [
        new_markdown_cell(opening),
        code_cell(IMPORTS),
        code_cell(_numbers(case), editable=False, jupyter={"source_hidden": True}),
        new_markdown_cell(rules),
        code_cell(case.design.source if worked else case.starter, **marking(ANSWER, solution=True)),
        new_markdown_cell(looking),
        code_cell(
            f"case.explore(lambda device: Trainer(device), lambda device: train(device), steps={TRAINING})",
            tags=["panel"],
        ),
        code_cell(DIAGNOSE, tags=["teaching"]),
        new_markdown_cell(checking),
    ]
    for exercise in case.evidence.names:
        graded = marking(f"check_{exercise}", solution=False, points=POINTS)
        cells.append(
            code_cell(f'case.check("{exercise}", Trainer)', tags=["raises-exception"], editable=False, **graded)
        )
    for number, cell in enumerate(cells):
        cell.id = cell.metadata.get("nbgrader", {}).get("grade_id", f"cell-{number}")
    about = {"lesson": name, "title": "A mystery case", "mystery": True}
    notebook: NotebookNode = new_notebook(cells=cells, metadata=from_dict({"kernelspec": KERNEL, "gradclinic": about}))
    return notebook


DIAGNOSE = """\
def ask_diagnose() -> None:
    with second_device().use() as device, diagnose(steps=5):
        for _ in train(device):
            pass


# ask_diagnose()  # once you have looked for yourself, remove the first #"""


def _numbers(case: Case) -> str:
    return f'''\
# Run this cell. It holds the check's inputs, and the numbers that it expects.
from gradclinic import Mystery, diagnose, second_device

torch.set_num_threads(1)
case = Mystery("""
{case.evidence.pack()}
""")'''


def answer_key(case: Case, lessons_folder: str | None = None) -> str:
    """Returns Markdown that explains each fault. With `lessons_folder`, the lessons' names are links into it."""
    parts, lessons = [KEY_TITLE], lessons_by_kind()
    for number, fault in enumerate(case.faults, 1):
        lesson = lessons[fault.kind]
        title = f"{lesson.number} {lesson.outline().about['title']}"
        title = title if lessons_folder is None else f"[{title}]({lessons_folder}{lesson.starter.name})"
        repaired = case.design.with_faults(other for other in case.faults if other is not fault)
        changes = difflib.unified_diff(case.starter.splitlines(), repaired.splitlines(), n=1, lineterm="")
        diff = "\n".join(line for line in list(changes)[2:] if not line.startswith("@@"))
        line = case.design.lines_among(fault, case.faults)[0]
        parts.append(
            f"**Fault {number}, at line {line}** (`{fault.kind}`). {fault.why} See lesson {title}."
            f"\n\n```diff\n{diff}\n```"
        )
    return "\n\n".join(parts)


def write_case(case: Case, notebooks: Path, solutions: Path, dealt_from: Path | None = None) -> Path:
    """Writes both notebooks, and returns the learner's path. It refuses to overwrite one that has been changed.

    A case that a lesson deals links back to that notebook, and its solution says when it was dealt.
    """
    starter, solution = (compose(case, case.name, worked) for worked in (False, True))
    solution.cells.append(new_markdown_cell(answer_key(case, "../" if dealt_from else None), id="answer-key"))
    if dealt_from:
        back = f'When you are done, run `debrief("{case.name}")` in [the lesson]({dealt_from.name}).'
        starter.cells.append(new_markdown_cell(back, id="back"))
        solution.metadata.gradclinic.dealt = time.time()
    texts = {notebooks / f"{case.name}.ipynb": starter, solutions / f"{case.name}.ipynb": solution}
    for path, notebook in texts.items():
        if path.exists() and path.read_bytes() != _text(notebook).encode():
            raise ClinicError(f"{path} exists, and has been changed. Move it, or choose another folder or seed.")
    for path, notebook in texts.items():
        write(notebook, path)
    return next(iter(texts))


def write(notebook: NotebookNode, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_text(notebook), encoding="utf-8", newline="\n")


def _text(notebook: NotebookNode) -> str:
    return str(nbformat.writes(notebook)) + "\n"
