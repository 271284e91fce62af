"""The recurrent model `driven`."""

from msgspec import field
from torch import nn

from flowop.linear import Pointwise
from flowop.models.assembly import FlowModel
from flowop.models.driven import DrivenFlow
from flowop.models.presets.config import NetworkConfig, PositiveFloat, Signature
from flowop.models.presets.flows import FlowConfig, build_gated_flow, build_zero_readout


class DrivenConfig(NetworkConfig, frozen=True):
    """The hyperparameters of `driven`.

    Args:
        width: The number of channels of the recurrent state.
        depth: The number of flow segments of the readout, which is affine without `difference_scales`.
        difference_scales: The typical first and second differences of the input, to use them as features.
    """

    difference_scales: tuple[PositiveFloat, PositiveFloat] | None = field(default=None, name="difference_scales")


def build_driven(signature: Signature, config: DrivenConfig) -> nn.Module:
    """Build dz/dx = i ⊙ g − (1 − f) ⊙ z and u = R(z, v) + ∫Sz, along the one axis of the source.

    Hochreiter and Schmidhuber, "Long short-term memory", 1997.

    >>> import torch
    >>> from flowop.spaces import Grid
    >>> grid = Grid.regular([17])
    >>> model = build_driven(Signature(grid, grid, 2, 1), DrivenConfig(width=8, depth=2))
    >>> model(torch.ones(5, 17, 2)).shape
    torch.Size([5, 17, 1])
    """
    out_channels = signature.out_channels

    def build_readout(feature_count: int) -> nn.Module:
        if not config.difference_scales:
            return nn.Linear(feature_count, out_channels)
        width = max(1, config.width // 2)
        # Initialized to zero, the local terms do not dominate before the state has been trained.
        readout = build_zero_readout(width, out_channels)
        return FlowModel(Pointwise(feature_count, width), build_gated_flow(FlowConfig(width, config.depth)), readout)

    axis = signature.source.axes[0]
    return DrivenFlow(signature.in_channels, config.width, out_channels, build_readout, axis, config.difference_scales)
