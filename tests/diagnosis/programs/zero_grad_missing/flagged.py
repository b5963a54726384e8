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


def updated_by_hand(x):
    weight = torch.ones(3, requires_grad=True)
    for _ in range(3):
        (x @ weight).square().mean().backward()  # problem: zero-grad-missing
        weight.data -= 0.1 * weight.grad


def with_accumulation(body, head, x, optimizer):
    for _ in range(2):
        head(body(x)).mean().backward()
        head(body(x)).mean().backward()  # problem: zero-grad-missing
        optimizer.step()
