import math

import torch
import torch.nn.functional as F


def masked_scores(body, head, x, y, learn):
    for _ in range(4):
        scores = body(x).masked_fill(torch.arange(4) == 0, -math.inf)
        learn(F.mse_loss(head(scores.softmax(1)), y))
