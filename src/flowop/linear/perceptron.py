"""Small feed-forward networks: lifts, projections, and kernels and biases as functions of position."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import nn

Activation = Callable[[], nn.Module]


def perceptron(sizes: Sequence[int], activation: Activation = nn.GELU) -> nn.Sequential:
    """Build a multilayer perceptron, with no activation after the last layer.

    Args:
        sizes: The widths of the input, each hidden layer, and the output.
        activation: A factory for the activation between layers.
    """
    layers = [module for pair in pairwise(sizes) for module in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def build_coordinate_perceptron(sizes: Sequence[int], activation: Activation = nn.GELU) -> nn.Sequential:
    """Build a perceptron whose first layer has large initial weights, with zero crossings throughout the unit cube.

    With PyTorch's default initialization every unit is almost affine there, and kernels converge far more slowly.
    """
    network = perceptron(sizes, activation)
    first_layer = next(layer for layer in network if isinstance(layer, nn.Linear))
    with torch.no_grad():
        first_layer.weight.normal_(std=6 / first_layer.in_features**0.5)
        first_layer.bias.copy_(-(first_layer.weight * torch.rand_like(first_layer.weight)).sum(1))
    return network
