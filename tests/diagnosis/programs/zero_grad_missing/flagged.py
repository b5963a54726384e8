import torch
import torch.nn.functional as F


def in_a_closure(body, head, x, y):
    def closure():
        loss = F.mse_loss(head(body(x)), y)
        loss.backward()  # problem: zero-grad-missing
        return loss

    optimizer = torch.optim.LBFGS([*body.parameters(), *head.parameters()], max_iter=3)
    for _ in range(3):
        optimizer.zero_grad()
        optimizer.step(closure)


def never_cleared(body, head, x, optimizer):
    for _ in range(3):
        head(body(x)).mean().backward()  # problem: zero-grad-missing
        optimizer.step()
