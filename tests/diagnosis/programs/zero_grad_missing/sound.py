import torch


def filled_with_zeros(body, head, x, optimizer):
    for _ in range(3):
        optimizer.zero_grad(set_to_none=False)
        head(body(x)).mean().backward()
        optimizer.step()


def accumulated_and_logged(x):
    weight = torch.ones(3, requires_grad=True)
    for _ in range(3):
        (x @ weight).square().mean().backward()
        weight.grad.norm()


def filled_with_zeros_through_data(body, head, x, optimizer):
    for _ in range(3):
        head(body(x)).mean().backward()
        optimizer.step()
        for parameter in optimizer.param_groups[0]["params"]:
            parameter.grad.data.zero_()


def updated_and_zeroed_by_hand(x):
    weight = torch.ones(3, requires_grad=True)
    for _ in range(3):
        (x @ weight).square().mean().backward()
        weight.data -= 0.1 * weight.grad
        weight.grad.zero_()


def added_to_and_then_cleared(body, head, x, learn):
    for _ in range(3):
        learn(head(body(x)).mean())
        head(body(x + 1)).square().mean().backward()
