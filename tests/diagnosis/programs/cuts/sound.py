import torch.nn.functional as F


def straight_through(body, head, x, y, learn):
    for _ in range(4):
        h = body(x)
        learn(F.mse_loss(head(h + (h.round() - h).detach()), y))
