import subprocess
import sys
from itertools import combinations, islice
from unittest.mock import patch

import pytest
import torch
from torch import nn
from torch.distributions import Categorical

from claims import FLOWING, NONE, Panel, Training
from gradclinic.devices import CPU, second_device

FAULTY_LINE = "torch.tensor(saved)"
CLAIMS = [
    Panel("- B C D AB", NONE, cut="log_probs"),
    Panel("A AC AD", NONE, "element 0 of tensors does not require grad and does not have a grad_fn", cut="log_probs"),
    Panel("E", NONE, cut="loss"),
    Panel("AE", FLOWING, cut=None),
    Training("-", "train_with(reinforce_loss, device)", "mean episode length", low=195, last=4),
]


def no_switch_changes_the_loss(lesson):
    pairs = [a + b for a, b in combinations("ABCDE", 2) if not lesson.program.clash(*map(lesson.switches.get, a + b))]
    assert pairs == ["AB", "AC", "AD", "AE"]  # the rows above are all that can be on
    for device in (CPU, second_device()):
        losses = [float(lesson.outcome(on, device).printed.partition("=")[2]) for on in (*"-ABCDE", *pairs)]
        assert max(losses) - min(losses) < 2e-4


def the_reported_loss_moves_while_no_weight_does(lesson):
    policy = lesson["new_policy"]()
    before = nn.utils.parameters_to_vector(policy.parameters()).clone()
    with patch.dict(lesson.names, new_policy=lambda: policy):
        steps = list(islice(lesson["train"](CPU.place), 8))
    assert torch.equal(before, nn.utils.parameters_to_vector(policy.parameters()))
    assert max(step["mean episode length"] for step in steps) < 50
    assert len({step["loss per step"] for step in steps}) == 8


def torch_warns_once_in_a_process_and_detach_silences_it(_):
    script = """
import torch, warnings
piece = 2 * torch.ones((), requires_grad=True)
for entry in (piece.detach(), piece, piece):
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.tensor([entry])
    print(sum("detach()" in str(warning.message) for warning in caught))
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.split() == ["0", "1", "0"]


def the_warning_cell_works_twice(lesson):
    for again in (False, True):
        assert "".join(lesson.printed("set_warn_always", again)).count("Consider using tensor.detach() first.") == 1
    assert not torch.is_warn_always_enabled()


def the_copy_flattens_entries_of_shape_one_and_the_working_loss_does_not(lesson):
    saved, returns = list(torch.tensor([[-1.0], [-2.0]])), [3.0, 4.0]
    assert lesson["reported_loss"](saved, returns) == lesson["reinforce_loss"](saved, returns) == 11
    assert lesson["working_loss"](saved, returns) == 21


def softmax_over_a_batch_of_one_is_a_coin_toss_with_a_zero_gradient(_):
    scores = torch.tensor([[2.0, 0.0]], requires_grad=True)
    choice = Categorical(scores.softmax(dim=0))
    choice.log_prob(torch.tensor([0])).backward()
    assert choice.probs.tolist() == [[0.5, 0.5]]
    assert scores.grad.tolist() == [[0.0, 0.0]]


def the_scanners_angle_sinks_to_zero_until_it_is_mended(lesson):
    turns = torch.arange(4) * torch.pi / 2
    points, targets = (torch.stack([t.cos(), t.sin()], dim=1) for t in (turns, turns + 1))
    for names, expected in ((lesson.starter, 0.0), (lesson, 1 / 1.1)):
        angle, shift = torch.tensor(0.5, requires_grad=True), torch.zeros(2, requires_grad=True)
        optimizer = torch.optim.SGD([angle, shift], lr=0.4)
        for _ in range(100):
            optimizer.zero_grad()
            names["alignment_loss"](angle, shift, points, targets).backward()
            optimizer.step()
        assert angle.item() == pytest.approx(expected, abs=0.01)
