import torch
import torch.nn.functional as F


def arguments_in_the_other_order(body, head, x, y, learn):
    learn(F.mse_loss(y, head(body(x))))


def only_for_the_log(body, head, x, learn):
    guess, target = head(body(x)), head(body(x + 1))
    with torch.no_grad():
        weight = F.mse_loss(guess, target)
    learn(weight * guess.mean())
