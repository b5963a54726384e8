def between_backward_and_step(body, head, x, optimizer):
    for _ in range(5):
        head(body(x)).mean().backward()
        optimizer.zero_grad()  # problem: zero-grad-misplaced
        optimizer.step()


def no_step(body, head, x, optimizer):
    for _ in range(5):
        optimizer.zero_grad()  # problem: no-step
        head(body(x)).mean().backward()
