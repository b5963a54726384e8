from torch import nn


def added_as_a_group(body, head, x, optimizer, learn):
    extra = nn.Linear(4, 4)
    optimizer.add_param_group({"params": extra.parameters()})
    for _ in range(3):
        learn(head(extra(body(x))).mean())
