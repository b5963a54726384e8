import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Normal
from torch.utils.checkpoint import checkpoint


def variable(body, head, x, learn):
    for _ in range(5):
        h = torch.autograd.Variable(body(x), requires_grad=True)  # problem: rewrapped
        learn(head(h).mean())


def parameter_of_activations(body, head, x, learn):
    for _ in range(5):
        h = nn.Parameter(body(x))  # problem: rewrapped
        learn(head(h).mean())


def penalty_through_math(body, head, x, y, learn):
    for _ in range(5):
        size = body.weight.square().sum().item()  # problem: python-number
        penalty = 0.1 * math.sqrt(size)
        learn(F.mse_loss(head(body(x)), y) + penalty)


def through_numpy(body, head, x, y, learn):
    for _ in range(5):
        h = body(x).detach().numpy()  # problem: numpy-round-trip
        h = np.tanh(h)
        learn(F.mse_loss(head(torch.from_numpy(h)), y))


def hidden_by_requires_grad(body, head, x, y, learn):
    for _ in range(5):
        loss = F.mse_loss(head(body(x)).detach(), y)  # problem: detach "only hides the cut"
        loss.requires_grad = True
        learn(loss)


def beside_a_targets_detach(body, head, x, learn, raises=RuntimeError):
    target = 1 + 0.9 * head(body(x + 1)).detach()
    guess = head(body(x)).detach()  # problem: detach
    learn((target - guess).square().mean())


def gradients_left_off(body, head, x, learn, raises=RuntimeError):
    torch.set_grad_enabled(False)  # problem: no-grad
    learn(head(body(x)).mean())


def sample_in_a_vae(body, head, x, y, learn):
    for _ in range(5):
        mean = body(x)
        code = Normal(mean, 1.0).sample()  # problem: sample
        learn(F.mse_loss(head(code), y) + mean.square().mean())


def gradient_penalty(body, head, x, learn):
    for _ in range(5):
        points = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(head(body(points)).sum(), points)  # problem: no-create-graph
        learn(head(body(x)).mean() + (slope.norm(dim=1) - 1).square().mean())


def beside_a_soft_update(body, head, x, learn):
    slow = nn.Linear(3, 4)
    for _ in range(5):
        with torch.no_grad():  # problem: no-grad
            h = body(x)
        learn((head(h.tanh()) - slow(x).mean().detach()).square().mean())
        slow.weight.data.lerp_(body.weight.data, 0.1)


def data(body, head, x, learn):
    for _ in range(3):
        learn(head(body(x).data).mean())  # problem: data-attribute


def comparison(body, head, x, learn):
    for _ in range(3):
        learn(head((body(x) > 0).float()).mean())  # problem: non-differentiable "`gt` has no derivative"


def checkpoint_of_the_first_layer(body, head, x, learn):
    for _ in range(3):
        h = checkpoint(body, x, use_reentrant=True)  # problem: reentrant-checkpoint
        learn(head(h).mean())


def function_that_closes_over_a_layer(body, head, x, learn):
    class Layer(torch.autograd.Function):
        @staticmethod
        def forward(context, inputs):
            return body(inputs)

    for _ in range(3):
        learn(head(Layer.apply(x)).mean())  # problem: custom-function
