import math

import torch
import torch.nn.functional as F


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
