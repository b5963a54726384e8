import torch
from torch import nn


def a_layer_that_is_sometimes_idle(body, head, x, optimizer):
    for step in range(5):
        optimizer.zero_grad()
        head(body(x) if step % 3 == 0 else torch.ones(4)).mean().backward()
        nn.utils.clip_grad_norm_(body.parameters(), 1.0)
        optimizer.step()
