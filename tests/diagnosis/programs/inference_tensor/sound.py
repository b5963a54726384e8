import torch


def cloned(head):
    with torch.inference_mode():
        features = torch.randn(8, 4)
    head(features.clone()).mean().backward()
