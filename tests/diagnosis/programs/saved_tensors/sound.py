def retained_and_stepped_last(body, head, x, optimizer):
    h = head(body(x).relu_())
    h.mean().backward(retain_graph=True)
    h.square().mean().backward()
    optimizer.step()
