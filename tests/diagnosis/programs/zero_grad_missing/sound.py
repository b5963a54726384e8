def filled_with_zeros(body, head, x, optimizer):
    for _ in range(3):
        optimizer.zero_grad(set_to_none=False)
        head(body(x)).mean().backward()
        optimizer.step()
