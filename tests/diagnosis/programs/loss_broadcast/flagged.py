import torch.nn.functional as F


def by_hand(body, head, x, y, learn):
    error = head(body(x)) - y.flatten()  # problem: loss-broadcast
    learn(error.square().mean())


def in_a_loss_function(body, head, x, y, learn):
    learn(F.mse_loss(head(body(x)), y.flatten()))  # problem: loss-broadcast
