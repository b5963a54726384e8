import torch


def step_between_two_passes(body, head, x, optimizer, raises=RuntimeError):
    h = head(body(x))
    h.mean().backward(retain_graph=True)
    optimizer.step()  # problem: modified-in-place
    h.square().mean().backward()


def as_in_a_gan(body, head, x, optimizer, raises=RuntimeError):
    fake = body(x)
    critic = torch.optim.SGD(head.parameters(), lr=0.1)
    head(fake).mean().backward()  # problem: backward-twice
    critic.step()
    (-head(fake).mean()).backward()
