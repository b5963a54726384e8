import torch
import torch.nn.functional as F


def softmax_along_another_dimension(body, x):
    F.cross_entropy(body(x).softmax(0), torch.zeros(8).long()).backward()
