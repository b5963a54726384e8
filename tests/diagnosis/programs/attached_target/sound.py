import torch.nn.functional as F


def arguments_in_the_other_order(body, head, x, y, learn):
    learn(F.mse_loss(y, head(body(x))))
