import torch


def cached_features(head, raises=RuntimeError):
    with torch.inference_mode():
        features = torch.randn(8, 4)  # problem: inference-tensor
    head(features).mean().backward()


def as_the_second_operand(body, x, raises=RuntimeError):
    with torch.inference_mode():
        weights = torch.randn(8, 4)  # problem: inference-tensor
    (body(x) * weights).mean().backward()
