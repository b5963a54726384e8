def first_step_of_a_sequence(body, head, x, y):
    for length in (1, 2, 3):
        weights = head(body(x[:length])).softmax(0)
        (weights * y[:length]).sum().backward()
