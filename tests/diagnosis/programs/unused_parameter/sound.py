import torch
from torch import nn


def its_optimizer_has_not_stepped(body, x, update):
    torch.optim.SGD(nn.Linear(4, 4).parameters(), lr=0.1)
    update(body(x).mean(), torch.optim.SGD(body.parameters(), lr=0.1))
