"""What lesson 09's text and switches claim."""

from contextlib import suppress

import pytest
import torch

from gradclinic import diagnose
from gradclinic.common.notebook import read_notebook
from gradclinic.content import find_lesson
from gradclinic.running.cells import definitions, run_cell
from gradclinic.running.isolation import Isolation
from gradclinic.widgets.program import Program

LESSON = find_lesson("09")


def run(text, namespace):
    """Runs the first code cell that holds `text`."""
    cells = read_notebook(LESSON.solution).cells
    run_cell(next(cell.source for cell in cells if cell.kind == "code" and text in cell.source), namespace)


@pytest.fixture(scope="module")
def lesson():
    namespace = definitions(LESSON.solution)
    namespace["explore"] = lambda program, **panel: namespace.update(program=program, panel=panel)
    for text in ("class Echo", "def train(", "explore("):
        run(text, namespace)
    return namespace


def switched(lesson, *numbers):
    program = Program([*lesson["program"], lesson["train"]])
    source = program.edited([lesson["panel"]["switches"][number] for number in numbers])
    return program.define(source, [])


@pytest.mark.parametrize(("switch", "error"), [(0, "modified by an inplace operation"), (2, "a second time")])
def test_retaining_and_cloning_still_raise(lesson, switch, error):
    with Isolation(0).turn() as place, pytest.raises(RuntimeError, match=error):
        switched(lesson, switch)["three_chunks"](place)


@pytest.mark.parametrize(("switch", "low", "high"), [(1, 0, 0.05), (3, 0.35, 0.43), (4, 0, 0.05)])
def test_where_the_error_ends_up(lesson, switch, low, high):
    with Isolation(0).turn() as place:
        errors = [step["squared error"] for step in switched(lesson, switch)["train"](place)]
    assert low < sum(errors[-10:]) / 10 < high


@pytest.mark.parametrize("switches", [(), (4,)], ids=["reported", "mended"])
def test_diagnose_objects_until_the_state_is_detached(lesson, switches):
    program = switched(lesson, *switches)
    with Isolation(0).turn() as place, suppress(RuntimeError), diagnose(show=False) as report:
        program["three_chunks"](place)
    assert [problem.kind for problem in report.problems] == ([] if switches else ["backward-twice"])


def test_the_three_maps(lesson):
    with Isolation(0).turn():
        run("def in_chunks", lesson)
    whole = torch.ones(24, 24).tril().bool()
    blocks = torch.block_diag(*[whole[:8, :8]] * 3)
    expected = {"state": (whole, whole), "state.detach()": (whole, blocks), "None": (blocks, blocks)}
    for name, maps in expected.items():
        assert all(map(torch.equal, lesson["maps"][name], maps))


def test_a_chunk_must_hold_a_flip_and_its_echo(lesson):
    rows = []
    with Isolation(0).turn():
        run("def error_after_training", {**lesson, "print": lambda _, *errors: rows.append(errors)})
    assert max(map(float, rows[0])) < 0.02 and min(map(float, rows[1])) > 0.1
