def all_pairs_asked_for(body, head, x, y, learn):
    scores = head(body(x)).flatten()
    learn((scores[:, None] - y.flatten()).square().mean())
