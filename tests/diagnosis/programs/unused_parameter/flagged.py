import torch
from torch import nn


def layer_never_called(body, x, update):
    spare = nn.Linear(4, 4)  # note: unused-parameter
    optimizer = torch.optim.SGD([*body.parameters(), *spare.parameters()], lr=0.1)
    update(body(x).mean(), optimizer)
