import torch
from torch import nn


def made_in_forward(body, head, x, learn):
    class Late(nn.Module):
        def forward(self, h):
            return nn.Linear(4, 4)(h)  # problem: parameter-made-in-forward

    for _ in range(5):
        learn(head(Late()(body(x))).mean())


def plain_tensor(body, head, x, learn):
    body.gain = torch.ones(4, requires_grad=True)  # problem: unregistered-parameter
    for _ in range(5):
        learn(head(body.gain * body(x)).mean())


def refused_by_the_optimizer(raises=ValueError):
    weight = torch.ones(2, requires_grad=True).double()  # problem: non-leaf-parameter
    torch.optim.Adam([weight])


def left_out(body, head, x, learn):
    extra = nn.Linear(4, 4)
    optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)  # problem: missing-from-optimizer
    for _ in range(5):
        learn(head(extra(body(x))).mean(), optimizer)


def widened_from_the_old_weights(body, head, x, learn):
    wider = nn.Linear(4, 2)  # problem: stale-optimizer "Instead the optimizer holds"
    with torch.no_grad():
        wider.weight[:1] = head.weight
    for _ in range(3):
        learn(wider(body(x)).square().mean())
