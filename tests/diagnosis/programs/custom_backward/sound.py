import torch


def the_loss_itself(body, x):
    class Total(torch.autograd.Function):
        @staticmethod
        def forward(context, h):
            return h.sum()

        @staticmethod
        def backward(context, incoming):
            return torch.ones(8, 4)

    Total.apply(body(x)).backward()
