import pytest
import torch

from claims import NONE, Diagnosis, Panel

FAULTY_LINE = "loss.backward()"
CLAIMS = [
    Panel("C", NONE),
    Diagnosis("-", "train_with(reported_step, device)", "zero-grad-missing", steps=4),
    Diagnosis("-", "train_with(train_step, device)", None, steps=4),
]


def each_switch_gives_the_optimizer_what_its_text_says(lesson):
    before, between, after, once, deleted, harder = (
        [float(line.split()[1]) for line in lesson.outcome(on).printed.splitlines()] for on in "ABCDEF"
    )
    assert before == after == [before[0]] * 4
    assert once == deleted == pytest.approx([count * before[0] for count in (1, 2, 3, 4)], abs=0.03)
    assert between == [0] * 4 and harder == [0.1] * 4


def clipping_harder_helps_and_the_repair_helps_more(lesson):
    reported, harder, mended = (
        sum(step["loss"] for step in lesson.run(f"train_with({name}, device)", 150, on)[120:])
        for name, on in (("reported_step", "-"), ("reported_step", "F"), ("train_step", "-"))
    )
    assert reported > harder > mended


def never_clearing_is_momentum_one(lesson):
    path = lesson["roll"](clear=False)
    torch.testing.assert_close(path, lesson["roll"](clear=True, momentum=1.0))
    assert path[3] > 0 > path[4] and path[:8].sum() > 0 > path[:9].sum()
    assert path[8] == pytest.approx(-1, abs=0.02)


def clipping_and_a_scaler_hide_the_pile(lesson):
    cleared, piled, clipped, scaled = (
        lesson["final_loss"](torch.optim.SGD, **options)
        for options in ({"clear": True}, {}, {"limit": 1.0}, {"scale": True})
    )
    assert clipped < cleared < piled
    assert scaled == pytest.approx(cleared, rel=0.01)
