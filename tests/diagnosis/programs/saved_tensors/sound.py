import torch


def retained_and_stepped_last(body, head, x, optimizer):
    h = head(body(x).relu_())
    h.mean().backward(retain_graph=True)
    h.square().mean().backward()
    optimizer.step()


def writes_to_tensors_with_no_version_or_storage(body, x):
    with torch.inference_mode():
        torch.ones(2).add_(1)
    torch.eye(2).to_sparse().mul_(2)
    body(x).sum().backward()
