import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Normal


def dead_relu(body, head, x, y, learn):
    h = (body(x) - 100).relu()  # problem: dead-activation
    learn(F.mse_loss(head(h + 1), y))


def sign(body, head, x, y, learn):
    h = body(x).sign()  # problem: zero-derivative
    learn(F.mse_loss(head(h), y))


def log_prob_of_rsample(body, x):
    policy = Normal(body(x), 1.0)
    action = policy.rsample()
    policy.log_prob(action).sum().backward()  # problem: cancelled


def both_factors_zero(x):
    down, up = nn.Parameter(torch.zeros(3, 2)), nn.Parameter(torch.zeros(2, 3))
    change = x @ down @ up  # problem: multiplied-by-zero
    (change - x).square().mean().backward()


def float16_without_a_scaler(body, x):
    h = body(x).half().float()  # problem: underflow
    (1e-9 * h).sum().backward()
