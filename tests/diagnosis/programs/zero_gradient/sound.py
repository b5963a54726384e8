import torch
from torch import nn


def one_factor_zero(x):
    down, up = nn.Parameter(torch.randn(3, 2)), nn.Parameter(torch.zeros(2, 3))
    (x @ down @ up - x).square().mean().backward()
