def one_batch_skipped(body, head, x, optimizer):
    for step in range(5):
        optimizer.zero_grad()
        head(body(x)).mean().backward()
        if step != 2:
            optimizer.step()
