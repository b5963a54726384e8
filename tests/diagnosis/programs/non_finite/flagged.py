import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


def late(body, head, x, learn):
    for step in range(5):
        scale = torch.tensor(2.5 - step).log()  # problem: non-finite "`log` is the first to return NaN"
        learn((head(body(x)) * scale).mean())


def in_the_data(body, head, x, y, learn):
    for step in range(5):
        x.numpy()[0, 0] = math.nan if step == 3 else 0
        h = body(x)  # problem: non-finite "already holds NaN"
        learn(F.mse_loss(head(h.relu()), y))


def only_in_backward(body, head, x, learn):
    for step in range(5):
        h = head(body(x))
        gap = (h - h.detach() * (step == 3)).square().sqrt()  # problem: non-finite "the backward of `Sqrt`"
        learn(gap.mean() + h.square().mean())


def though_another_loss_is_finite(body, head, x):
    (body(x).mean() / torch.tensor(0.0)).backward()  # problem: non-finite "an infinity"
    head(torch.ones(4)).sum().backward()


def a_loss_that_no_scale_can_save(body, x):
    optimizer, scaler = torch.optim.SGD(body.parameters(), lr=0.1), torch.amp.GradScaler("cpu")
    for _ in range(4):
        optimizer.zero_grad()
        scaler.scale((body(x) - 100).sqrt().mean()).backward()  # problem: non-finite
        scaler.step(optimizer)
        scaler.update()


def applied_in_spite_of_the_scaler(body, x):
    optimizer, scaler = torch.optim.SGD(body.parameters(), lr=0.1), torch.amp.GradScaler("cpu")
    scaler.scale((body(x) - 100).sqrt().mean()).backward()  # problem: non-finite
    scaler.unscale_(optimizer)
    optimizer.step()


def the_infinity_behind_a_nan(body, x):
    large = (body(x) + 200).exp()  # problem: non-finite "`exp` is the first to return an infinity"
    (large / large.sum()).mean().backward()


def not_the_mask_behind_a_nan(body, x):
    scores = body(x).masked_fill(torch.ones(4, dtype=torch.bool), -math.inf)
    weights = scores.softmax(1)  # problem: non-finite "NaN"
    (weights * body(x)).sum().backward()


def thrown_away_by_where(body, x):
    for step in range(4):
        h = body(x) + 100 - 200 * (step == 3)
        large = torch.special.ndtri(h * 0 + 0.5 + (step == 3))  # problem: non-finite "in the forward pass"
        torch.where(h > 0, large + h, h).sum().backward()


def the_infinity_behind_a_nan_that_is_thrown_away(body, x):
    h = body(x)
    large = torch.full((8, 4), 200.0).exp()  # problem: non-finite "`exp` makes an infinity"
    ratio = h * (large / large)
    torch.where(h > 100, ratio, h).sum().backward()


def a_mask_that_is_multiplied(body, x):
    h = body(x)
    scores = h.masked_fill(torch.arange(4) == 0, -math.inf)
    product = scores * h  # problem: non-finite "the backward of `Mul`"
    product[:, 1:].sum().backward()


def added_data(body, x):
    offsets = torch.zeros(4)
    for step in range(4):
        offsets.numpy()[0] = math.nan if step == 3 else 0
        h = body(x) + offsets  # problem: non-finite "The input of `add`"
        h = h.tanh()
        h.square().sum().backward()


def a_fractional_power_of_zero(body, x):
    for step in range(4):
        h = body(x)
        root = (h.abs() * (step < 3)).pow(0.5)  # problem: non-finite "the backward of `Pow`"
        total = root.sum() + h.sum()
        total.backward()


def a_quotient_that_overflows_in_backward(body, x):
    for step in range(4):
        small = body(x) * 0 + (1e-30 if step == 3 else 1)
        ratio = torch.ones(4) / small  # problem: non-finite "the backward of `Div`"
        ratio.sum().backward()


def a_gradient_that_was_given(body, x):
    root = body(x).abs().sqrt()
    root.backward(torch.full((8, 4), math.inf))  # problem: non-finite "No single operation"


def applied_though_later_passes_are_finite(body, x, update):
    optimizer = torch.optim.SGD(body.parameters(), lr=0.1)
    for step in range(3):
        body.weight.data.nan_to_num_(0, 0, 0), body.bias.data.nan_to_num_(0, 0, 0)
        update(body(x).mean() / torch.tensor(1.0 - step), optimizer)  # problem: non-finite


def skipped_for_a_long_time(body, head, x, optimizer):
    for step in range(22):
        optimizer.zero_grad()  # problem: zero-grad-misplaced
        loss = head(body(x)).mean() * torch.tensor(0.5 - step).log()  # problem: non-finite
        loss.backward()
        if loss.isfinite():
            optimizer.step()


def data_that_is_thrown_away(body, x, y):
    target = torch.from_numpy(np.array([math.nan, 0, 0, 0], dtype=np.float32))
    h = body(x)
    product = h * target  # problem: non-finite "The input of `mul` already holds NaN"
    torch.where(target.isnan(), h, product).sum().backward()


def in_a_parameter(x):
    weight = nn.Parameter(torch.full((3,), math.nan))
    (x @ weight.exp()).sum().backward()  # problem: non-finite "already holds"


def made_in_place(body, x):
    h = body(x) - 100
    h.sqrt_()  # problem: non-finite "`sqrt_` is the first"
    h.sum().backward()


def passed_on_by_a_sum(body, x):
    root = (body(x) - 100).sqrt()  # problem: non-finite "`sqrt` is the first"
    total = root.sum() + body(x).sum()
    total.backward()
