"""Computes the outputs and gradients that a judge expects, from weights and a formula.

The sandbox hides this folder, with its bytecode. It stays one file, which a course copies as references.py.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from gradclinic.checking.probing import Weights


def in_float64(weights: Mapping[str, Tensor]) -> Weights:
    return {name: tensor.double() for name, tensor in weights.items()}


def draw_layers(shapes: Mapping[str, tuple[int, int]]) -> Weights:
    """A weight and a bias between -0.5 and 0.5 for each linear layer, from its (outputs, inputs)."""
    weights: Weights = {}
    for name, shape in shapes.items():
        weights |= {f"{name}.weight": torch.rand(shape) - 0.5, f"{name}.bias": torch.rand(shape[0]) - 0.5}
    return weights


def mlp(weights: Weights, inputs: Tensor, *layers: str) -> Tensor:
    """The named linear layers in turn, with tanh between them, in the dtype of the weights."""
    for index, name in enumerate(layers):
        weight = weights[f"{name}.weight"]
        inputs = (inputs.tanh() if index else inputs.to(weight.dtype)) @ weight.T + weights[f"{name}.bias"]
    return inputs


def weighted_sum(*terms: tuple[float, Weights]) -> Weights:
    """The sum of factor * tensors, for each name in the first term."""
    return {name: torch.stack([factor * term[name] for factor, term in terms]).sum(dim=0) for name in terms[0][1]}


def finite_differences(loss: Callable[[Weights], Tensor], at: Mapping[str, Tensor]) -> Weights:
    """Central differences in float64, with no autograd. `loss` must be smooth and work under vmap."""
    step, point = 1e-6, in_float64(at)
    slopes = {}
    for name, tensor in point.items():
        nudges = step * torch.eye(tensor.numel(), dtype=torch.float64).reshape(-1, *tensor.shape)
        losses = torch.vmap(lambda value, name=name: loss({**point, name: value}))
        slopes[name] = ((losses(tensor + nudges) - losses(tensor - nudges)) / (2 * step)).reshape(tensor.shape)
    return slopes


def reference_vjp(forward: Callable[[Weights], Tensor], at: Weights, upstream: Tensor) -> Weights:
    """The gradients at `at` when `upstream` is the gradient of the output, by finite differences."""
    return finite_differences(lambda nudged: (upstream * forward(nudged)).sum(), at)
