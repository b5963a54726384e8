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


def added_in_place(body, head, x, raises=RuntimeError):
    torch.ones(2).add_(1)
    h = body(x).sigmoid()
    h += 1  # problem: modified-in-place "from 0 to 1"
    h *= 2
    torch.ones(2).add_(1)
    head(h).sum().backward()


def the_second_optimizers_step(body, head, x, raises=RuntimeError):
    first, second = torch.optim.SGD(body.parameters(), 0.1), torch.optim.SGD(head.parameters(), 0.1)
    out = head(body(x))
    out.mean().backward(retain_graph=True)
    first.step()
    second.step()  # problem: modified-in-place
    out.square().mean().backward()


def computed_once_before_the_loop(body, head, x, learn, raises=RuntimeError):
    h = body(x).tanh()  # problem: backward-twice "This runs once"
    for _ in range(2):
        learn(head(h).mean())


def carried_over_and_retained(body, head, x, optimizer, raises=RuntimeError):
    state = torch.zeros(8, 1)
    for _ in range(2):
        state = head(body(x) + state).tanh()  # problem: backward-twice "retain_graph keeps it"
        optimizer.zero_grad()
        state.mean().backward(retain_graph=True)
        optimizer.step()


def the_first_loss_should_not_train_the_shared_part(body, head, x, raises=RuntimeError):
    h = body(x).tanh()
    first = head(h)  # problem: backward-twice
    second = h.square()
    first.mean().backward()
    second.mean().backward()


def the_second_loss_should_not_train_the_shared_part(body, head, x, raises=RuntimeError):
    h = body(x).tanh()
    first = h.square()
    second = head(h)  # problem: backward-twice
    first.mean().backward()
    second.mean().backward()


def two_losses_of_one_network(body, x, raises=RuntimeError):
    h = body(x).tanh()
    first, second = h.square().mean(), h.abs().mean()
    first.backward()  # problem: backward-twice
    second.backward()


def the_critics_step_comes_between(body, head, x, optimizer, raises=RuntimeError):
    critic = torch.optim.SGD(head.parameters(), lr=0.1)
    fake = body(x).tanh()
    score = head(fake)  # problem: backward-twice
    score.mean().backward()
    critic.step()
    second = head(fake)
    second.mean().backward()


def carried_over(body, x, raises=RuntimeError):
    state = torch.zeros(8, 4)
    for _ in range(2):
        mixed = body(x) + state  # problem: backward-twice "in an earlier iteration"
        state = mixed.tanh()
        state.mean().backward()


def carried_over_late(body, x, raises=RuntimeError):
    state = torch.zeros(8, 4)
    for step in range(5):
        mixed = body(x) + (state if step > 3 else 0)  # problem: backward-twice "in an earlier iteration"
        state = mixed.tanh()
        state.mean().backward()


def the_generators_step_comes_between(body, head, x, optimizer, raises=RuntimeError):
    generator = torch.optim.SGD(body.parameters(), lr=0.1)
    fake = body(x).tanh()
    (-head(fake)).mean().backward()
    generator.step()
    score = head(fake)  # problem: backward-twice
    score.mean().backward()


def not_the_shared_part_that_saves_nothing(body, head, x, raises=RuntimeError):
    h = body(x).tanh()  # problem: backward-twice
    shift = torch.ones(4, requires_grad=True).neg()
    for _ in range(2):
        head(h + shift).mean().backward()
