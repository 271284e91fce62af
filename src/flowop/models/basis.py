"""The construction of Theorem 4.5: encode in an orthonormal basis, run a network, decode."""

from typing import Any

import torch
from torch import Tensor, nn

from flowop.spaces import Basis, Space


class BasisModel(nn.Module):
    """u = Σᵢ N(⟨v, η₁⟩, …, ⟨v, ηₖ⟩)ᵢ ξᵢ.

    Args:
        input_basis: The k functions η.
        network: N, which maps k × input channels numbers to m × output channels.
        output_basis: The m functions ξ.

    >>> from flowop.spaces import Grid
    >>> grid = Grid.regular([33])
    >>> model = BasisModel(Basis.cosine(grid, 8), nn.Linear(8, 4), Basis.cosine(grid, 4))
    >>> model(torch.ones(5, 33, 1)).shape
    torch.Size([5, 33, 1])
    """

    scales: Tensor

    def __init__(self, input_basis: Basis, network: nn.Module, output_basis: Basis) -> None:
        super().__init__()
        self.input_basis, self.network, self.output_basis = input_basis, network, output_basis
        self.register_buffer("scales", torch.ones(2))

    def rescale(self, inputs: Tensor, outputs: Tensor) -> None:
        """Set the scales so that the coefficients of `inputs` and `outputs` have about unit magnitude."""
        for index, coefficients in enumerate([self.input_basis.encode(inputs), self.output_basis.encode(outputs)]):
            self.scales[index] = coefficients.square().mean(0).max().sqrt().item() or 1.0

    def forward(self, v: Tensor, space: Space | None = None, target: Space | None = None, **settings: Any) -> Tensor:
        """Pass `settings`, such as `steps`, to the network."""
        if space not in (None, self.input_basis.space) or target not in (None, self.output_basis.space):
            raise ValueError("space or target differs from the space of its basis, which a BasisModel requires")
        input_coefficients = self.input_basis.encode(v).flatten(1) / self.scales[0]
        output_coefficients = self.network(input_coefficients, **settings).unflatten(1, (self.output_basis.rank, -1))
        return self.output_basis.decode(output_coefficients * self.scales[1])


def set_bases(model: nn.Module, input_basis: Basis, output_basis: Basis, inputs: Tensor, outputs: Tensor) -> None:
    """Replace the placeholder bases of the `BasisModel` in `model`, and scale it to `inputs` and `outputs`."""
    core = next(module for module in model.modules() if isinstance(module, BasisModel))
    core.input_basis, core.output_basis = input_basis, output_basis
    core.float().rescale(inputs.cpu(), outputs.cpu())
