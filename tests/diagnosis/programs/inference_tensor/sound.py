from contextlib import suppress

import torch


def cloned(head):
    with torch.inference_mode():
        features = torch.randn(8, 4)
    head(features.clone()).mean().backward()


def another_error(body, head, x):
    with torch.inference_mode():
        features = torch.randn(8, 5)
    with suppress(RuntimeError):
        features + x
    body(x).sum().backward()
