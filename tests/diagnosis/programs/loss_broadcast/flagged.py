import torch
import torch.nn.functional as F


def by_hand(body, head, x, y, learn):
    error = head(body(x)) - y.flatten()  # problem: loss-broadcast
    learn(error.square().mean())


def in_a_loss_function(body, head, x, y, learn):
    learn(F.mse_loss(head(body(x)), y.flatten()))  # problem: loss-broadcast


def column_from_an_earlier_line(body, head, x, y):
    target = y.flatten().unsqueeze(1)
    error = head(body(x)).flatten() - target  # problem: loss-broadcast
    error.square().mean().backward()


def column_that_was_a_column_before(body, head, x, y):
    error = head(body(x)).view(-1, 1) - y.flatten()  # problem: loss-broadcast
    error.square().mean().backward()


def backward_on_the_table(body, head, x, y):
    error = head(body(x)) - y.flatten()  # problem: loss-broadcast
    error.backward(torch.ones(8, 8))


def table_into_a_loss_function(body, head, x, y):
    target = y + x[:, 0]  # problem: loss-broadcast
    F.mse_loss(head(body(x)), target, reduction="none").sum(1).sum().backward()
