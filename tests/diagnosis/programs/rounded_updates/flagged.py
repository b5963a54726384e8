import torch


def tiny_rate(body, x, learn):
    optimizer = torch.optim.SGD(body.parameters(), lr=1e-12)  # problem: update-rounded-away
    for _ in range(3):
        learn(body(x).square().mean(), optimizer)
