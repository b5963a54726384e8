def over_a_column(body, head, x, y):
    weights = head(body(x)).softmax(1)  # problem: softmax-over-one
    (weights * y).sum().backward()
