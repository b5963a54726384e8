import torch


def warm_up_from_zero(body, x, learn):
    optimizer = torch.optim.SGD(body.parameters(), lr=0)
    for step in range(3):
        optimizer.param_groups[0]["lr"] = 0.1 * step
        learn(body(x).square().mean(), optimizer)
