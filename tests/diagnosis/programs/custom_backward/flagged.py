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


def overwrites_its_argument(body, x):
    class Same(torch.autograd.Function):
        @staticmethod
        def forward(context, h):
            return h.clone()

        @staticmethod
        def backward(context, incoming):
            context.skipped = "incoming"
            del incoming
            return torch.ones(8, 4)  # problem: backward-ignores-gradient

    Same.apply(body(x)).square().sum().backward()
