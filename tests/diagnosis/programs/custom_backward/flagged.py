import torch


def constant_result(body, head, x, learn):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(context, h):
            return 2 * h

        @staticmethod
        def backward(context, incoming):
            return torch.full((8, 4), 2.0)  # problem: backward-ignores-gradient

    learn(head(Double.apply(body(x))).mean())
