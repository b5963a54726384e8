"""What lesson 08's text and switches claim, where the notebook does not show it."""

from itertools import islice

import pytest
import torch

from gradclinic import diagnose
from gradclinic.common.notebook import read_notebook
from gradclinic.content import find_lesson
from gradclinic.devices import CPU
from gradclinic.running.cells import definitions, run_cell
from gradclinic.running.isolation import Isolation
from gradclinic.widgets.program import Program

LESSON = find_lesson("08")
CELLS = ("class Detector", "def train_with", "explore(", "def watch", "def survives", "def kept_for", "def silenced")


@pytest.fixture(scope="module")
def lesson():
    namespace = definitions(LESSON.solution)
    namespace["explore"] = lambda program, **panel: namespace.update(program=Program(program), panel=panel)
    namespace["race"] = lambda *_, **__: None
    sources = [cell.source for cell in read_notebook(LESSON.solution).cells if cell.kind == "code"]
    with Isolation(0).turn():
        for text in CELLS:
            run_cell(next(source for source in sources if text in source), namespace)
    return namespace


def edited(lesson, *switches):
    return lesson["program"].define(lesson["program"].edited(switches), [])


def test_three_switches_keep_the_error(lesson):
    out_of_place, retain, other_way, *_ = lesson["panel"]["switches"]
    expected = {
        (): "2; expected version 1",
        (out_of_place,): "1; expected version 0",
        (retain,): "2; expected version 1",
        (other_way,): "2; expected version 1",
    }
    for chosen, versions in expected.items():
        with Isolation(0, CPU).turn() as place, pytest.raises(RuntimeError, match=f"is at version {versions}"):
            edited(lesson, *chosen)["one_backward"](place)


def test_mish_changes_the_loss_and_data_only_the_gradient(lesson):
    def outcome(switch):
        program = edited(lesson, switch)
        with Isolation(0).turn() as place:
            detector = program["Detector"](program["reported_block"], program["relu"])
            loss = program["ring_loss"](detector, *program["ring_batch"](place))
            return loss.item(), torch.autograd.grad(loss, detector.stem.weight)[0]

    mish, data, new, clone = map(outcome, lesson["panel"]["switches"][3:])
    assert mish[0] != data[0] == new[0] == clone[0]
    assert torch.allclose(new[1], clone[1])
    assert (data[1] - new[1]).norm() > 0.5 * new[1].norm()


def test_diagnose_blames_the_addition_and_passes_the_repair(lesson):
    with Isolation(0).turn() as place:
        with pytest.raises(RuntimeError), diagnose(show=False) as broken:
            lesson["one_backward"](place)
        with diagnose(show=False) as repaired:
            list(islice(lesson["train_with"](lesson["residual"], place), 3))
    assert [problem.kind for problem in broken.problems] == ["modified-in-place"]
    assert "out += x" in str(broken)
    assert not repaired.problems


def test_the_picture_and_the_two_measurements(lesson):
    assert [lesson["watch"](addition)[1] for addition in lesson["ADDITIONS"]] == [None, [0, 1, 1], [1, 0, 1]]
    with Isolation(0).turn():
        for layer in (torch.nn.Mish(), torch.nn.BatchNorm1d(3)):
            assert [lesson["survives"](layer, side) for side in ("input", "output")] == ["error", "fine"]
        kept, plain = lesson["kept_for_backward"], lesson["plain_block"]
        assert kept(lesson["reported_block"], torch.nn.Mish) == kept(plain, torch.nn.Mish)
        assert kept(plain, lesson["relu"]) == kept(plain, torch.nn.ReLU)


def test_anomaly_detection_names_the_line_that_saved():
    with pytest.warns(UserWarning) as caught, torch.autograd.detect_anomaly(), pytest.raises(RuntimeError):
        out = torch.ones(2, requires_grad=True).relu()
        out += 1
        out.sum().backward()
    assert ".relu()" in str(caught[-1].message)
    assert "out += 1" not in str(caught[-1].message)


def test_only_the_repair_has_the_true_gradient_and_learns_the_ring(lesson):
    for block, is_right in ((lesson["residual"], True), (lesson["silenced_block"], False)):
        with Isolation(0).turn() as place:
            steps = list(islice(lesson["audited"](block, place), 200))
        assert (sum(step["loss"] for step in steps[-20:]) / 20 < 0.11) == is_right
        error = sum(step["error of the gradient"] for step in steps) / 200
        assert error < 1e-4 if is_right else error > 0.5
