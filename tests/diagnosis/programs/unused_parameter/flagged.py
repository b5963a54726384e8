import torch
from torch import nn


def layer_never_called(body, x, learn):
    spare = nn.Linear(4, 4)  # note: unused-parameter
    optimizer = torch.optim.SGD([*body.parameters(), *spare.parameters()], lr=0.1)
    learn(body(x).mean(), optimizer)
