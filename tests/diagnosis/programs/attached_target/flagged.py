import torch.nn.functional as F


def td_target(body, head, x, learn):
    learn(F.mse_loss(head(body(x)), 1 + 0.9 * head(body(x + 1))))  # note: attached-target
