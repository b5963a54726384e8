import torch


def cached_features(head, raises=RuntimeError):
    with torch.inference_mode():
        features = torch.randn(8, 4)  # problem: inference-tensor
    head(features).mean().backward()
