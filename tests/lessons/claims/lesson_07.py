import pytest
import torch

from claims import FLOWING, NONE, ZERO, Diagnosis, Panel

FAULTY_LINE = "argmax"
CLAIMS = [
    Panel("- C", NONE, "does not require grad"),
    Panel("A", ZERO),
    Panel("B", NONE),
    Panel("D E", FLOWING),
    Diagnosis("-", "train_with(reported_penalty, device)", "non-differentiable"),
    Diagnosis("-", "train_with(disagreement, device)", None),
]


def only_straight_through_keeps_the_count(lesson):
    assert lesson.outcome("-").printed == lesson.outcome("E").printed != lesson.outcome("D").printed


def the_weight_changes_only_the_loss(lesson):
    without, heavy = (lesson.run(f"train_with(reported_penalty, device, weight={w})", 10)[-1] for w in (0, 1000))
    assert without.pop("loss") < heavy.pop("loss")
    assert without == heavy


def the_repair_makes_fewer_contradictions(lesson):
    reported, mended = (lesson.run(f"train_with({name}, device)")[-1] for name in ("reported_penalty", "disagreement"))
    assert mended["contradictions, %"] < 0.7 * reported["contradictions, %"]


def gradcheck_rejects_only_straight_through_and_decay_moves_only_a_zero(lesson):
    assert [line.split()[-1] for line in lesson.printed("masks = ")[1:]] == 3 * ["passes"] + ["fails"]
    zero, missing = (torch.ones((), requires_grad=True) for _ in range(2))
    zero.sign().backward()
    torch.optim.AdamW([zero, missing], lr=0.1).step()
    assert zero < missing == 1


def a_colder_gumbel_softmax_trades_bias_for_noise(lesson):
    lines = [line.replace("%", "") for line in lesson.printed("F.gumbel_softmax(copies")]
    exact, (hot, *_, cold) = float(lines[0].split()[-1]), ([float(x) for x in line.split()] for line in lines[3:])
    assert abs(hot[1] - exact) > 0.1 and abs(cold[1] - exact) < 0.04
    assert cold[2] > 50 * hot[2] and cold[3] > 90


def floor_division_has_no_backward(_):
    with pytest.raises(RuntimeError, match="not implemented"):
        (torch.tensor(1.3, requires_grad=True) // 1).backward()
