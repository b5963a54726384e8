import torch


def first_step_of_a_sequence(body, head, x, y):
    for length in (1, 2, 3):
        weights = head(body(x[:length])).softmax(0)
        (weights * y[:length]).sum().backward()


def of_a_constant(body, x):
    (body(x) * torch.randn(8, 1).softmax(1)).sum().backward()


def of_a_scalar(body, x):
    h = body(x).sum()
    (h * h.softmax(0)).backward()
