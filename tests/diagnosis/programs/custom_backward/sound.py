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


def stops_the_gradient_on_purpose(body, x):
    class Stop(torch.autograd.Function):
        @staticmethod
        def forward(context, h):
            return h.clone()

        @staticmethod
        def backward(context, incoming):
            return None

    h = body(x)
    (Stop.apply(h) * h).sum().backward()


def takes_any_number_of_gradients(body, x):
    class Same(torch.autograd.Function):
        @staticmethod
        def forward(context, h):
            return h.clone()

        @staticmethod
        def backward(context, *incoming):
            return incoming

    Same.apply(body(x)).square().sum().backward()


def from_another_package(body, x):
    source = "def backward(context, incoming): return torch.ones(8, 4)"
    exec(compile(source, "site-packages/other.py", "exec"), package := {"torch": torch})

    class Other(torch.autograd.Function):
        forward = staticmethod(lambda context, h: h.clone())
        backward = staticmethod(package["backward"])

    Other.apply(body(x)).square().sum().backward()
