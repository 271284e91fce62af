"""The neural flow operators: `flow`, `composition` and `separation`."""

from collections.abc import Callable
from dataclasses import replace

import torch
from msgspec import field, structs
from torch import nn

from flowop.flows import Composition, Euler, Field, Flow, Gated, Midpoint, Scheme, Separation, Split
from flowop.linear import Bias, FactorisedSpectral, FromPotentials, LowRankKernel, Operator, Pointwise, Potentials
from flowop.models.assembly import Chain, EncoderDecoder, FlowModel
from flowop.models.encoding import build_lift, build_position_network
from flowop.models.presets.config import Modes, NetworkConfig, Signature
from flowop.spaces import Grid, Points

CONTINUOUS_STEPS = 4
"""The default number of midpoint steps in each segment of a continuous flow."""


class FlowConfig(NetworkConfig, frozen=True):
    """The hyperparameters of `flow`.

    Args:
        width: The number of latent channels.
        depth: The number of flow segments.
        modes: The number of Fourier modes along each axis. Empty for a pointwise flow.
        continuous: Whether to take midpoint steps, so that the step count can change after training.
    """

    modes: Modes = field(default=(), name="modes")
    continuous: bool = field(default=False, name="continuous")


class LeakyFlowConfig(FlowConfig, frozen=True):
    """The hyperparameters of `composition` and `separation`: those of `FlowConfig`, and one more.

    Args:
        slope: The negative slope of the leaky ReLU.
    """

    slope: float = field(default=0.1, name="slope")


def _build_segments(config: FlowConfig, build_field: Callable[[Operator], Field], scheme: Scheme) -> Flow:
    def build_operator() -> Operator:
        local = Pointwise(config.width, config.width)
        return local + FactorisedSpectral(config.width, config.width, config.modes) if config.modes else local

    fields = [build_field(build_operator()) for _ in range(config.depth)]
    durations = [1.0] * config.depth
    if config.continuous:
        return Flow(fields, durations, Midpoint(), CONTINUOUS_STEPS)
    return Flow(fields, durations, scheme)


def build_gated_flow(config: FlowConfig) -> Flow:
    """Return the latent flow of gated fields, without a lift or a readout."""
    return _build_segments(config, lambda operator: Gated(operator, bounded=config.continuous), Euler())


def build_zero_readout(width: int, out_channels: int) -> Pointwise:
    """Return a pointwise readout whose weights and bias are initialized to zero."""
    return Pointwise.from_weights(torch.zeros(out_channels, width), torch.zeros(out_channels))


def _build_encoder_decoder(signature: Signature, config: FlowConfig) -> nn.Module:
    source, target = signature.source, signature.target
    if not target.dim:
        raise ValueError(
            f"flow cannot map a function to a vector of {signature.out_channels} values: "
            "check the axes of the output, or use the model basis"
        )
    width, decoder_width = config.width, 2 * config.width
    encoder_config = structs.replace(config, depth=(config.depth + 1) // 2)
    encoder = build_flow(replace(signature, target=source, out_channels=width), encoder_config)

    transfer: Operator = LowRankKernel(width, decoder_width, source.dim, target_dim=target.dim, rank=8 * 2**source.dim)
    transfer += Bias(width, decoder_width, function=build_position_network(target, decoder_width))
    source_box = source.box if isinstance(source, Points) else source
    if isinstance(target, Points) and target.box == source_box:
        transfer += FactorisedSpectral(width, decoder_width, config.modes)

    decoder_flow = build_gated_flow(structs.replace(config, width=decoder_width, modes=()))
    decoder = FlowModel(nn.Identity(), decoder_flow, Pointwise(decoder_width, signature.out_channels))
    return EncoderDecoder(encoder, transfer, decoder)


def build_flow(signature: Signature, config: FlowConfig) -> nn.Module:
    """Build u = R(F(Pv)), where F takes Euler steps of dz/dt = V(gelu(Wz + b) ⊙ (Gz + c)).

    W is a pointwise plus a factorized spectral operator. If the target differs from the source, an integral
    operator leads to a second, pointwise flow on the target.

    Chen, He and Tai, "Neural flow operators can approximate any operator", arXiv 2605.22557.

    >>> grid = Grid.regular([17])
    >>> model = build_flow(Signature(grid, grid, 2, 1), FlowConfig(width=8, depth=2, modes=(4,)))
    >>> model(torch.ones(5, 17, 2), grid).shape
    torch.Size([5, 17, 1])
    """
    space, width = signature.source, config.width
    if space != signature.target:
        return _build_encoder_decoder(signature, config)
    if not (isinstance(space, Grid) and space.dim and space.uniform):
        lift = build_lift(space, signature.in_channels, width)
        return FlowModel(lift, build_gated_flow(config), Pointwise(width, signature.out_channels))

    # The potentials cover the wavenumbers above the trainable modes.
    length = 0.5 / max((16, *config.modes))
    potentials = Potentials(signature.in_channels, space.dim, length)
    from_potentials = FromPotentials(signature.out_channels, space.dim, length)
    chained_lift = Chain(potentials, build_lift(space, potentials.out_channels, width))
    flow = build_gated_flow(config)
    return FlowModel(chained_lift, flow, Chain(Pointwise(width, from_potentials.in_channels), from_potentials))


def _add_lift_and_readout(signature: Signature, width: int, flow: Flow) -> FlowModel:
    lift = build_lift(signature.source, signature.in_channels, width)
    return FlowModel(lift, flow, Pointwise(width, signature.out_channels))


def build_composition(signature: Signature, config: LeakyFlowConfig) -> nn.Module:
    """Build u = R(F(Pv)), where F takes Euler steps of dz/dt = σ(Wz + b): a ResNet.

    Chen, He and Tai, "Neural flow operators can approximate any operator", arXiv 2605.22557.

    >>> grid = Grid.regular([17])
    >>> model = build_composition(Signature(grid, grid, 2, 1), LeakyFlowConfig(width=8, depth=2, modes=(4,)))
    >>> model(torch.ones(5, 17, 2), grid).shape
    torch.Size([5, 17, 1])
    """
    flow = _build_segments(config, lambda operator: Composition(operator, config.slope), Euler())
    return _add_lift_and_readout(signature, config.width, flow)


def build_separation(signature: Signature, config: LeakyFlowConfig) -> nn.Module:
    """Build u = R(F(Pv)), where F takes split steps of dz/dt = Wz + b + αψ(z): a plain network.

    Chen, He and Tai, "Neural flow operators can approximate any operator", arXiv 2605.22557.

    >>> grid = Grid.regular([17])
    >>> model = build_separation(Signature(grid, grid, 2, 1), LeakyFlowConfig(width=8, depth=2, modes=(4,)))
    >>> model(torch.ones(5, 17, 2), grid).shape
    torch.Size([5, 17, 1])
    """
    # A negative α damps one sign and never amplifies. The second value is valid for every slope.
    alpha = -4.0 if config.slope >= 0 and not config.continuous else -0.9 / max(1, abs(config.slope))
    flow = _build_segments(config, lambda operator: Separation(operator, config.slope, alpha), Split())
    return _add_lift_and_readout(signature, config.width, flow)
