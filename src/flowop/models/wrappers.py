"""Modules that add structure to any model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from flowop.spaces import Space

MIN_MEAN_SQUARE = 1e-6
"""Added to the squared amplitude, so that a sample may be zero."""


def compute_domain_mean(values: Tensor, space: Space) -> Tensor:
    """Return the mean of each channel over `space`, in a shape that broadcasts against `values`."""
    if not space.dim:
        return values
    weights = space.weights().to(values).reshape(-1, *space.shape, 1)
    point_axes = tuple(range(1, values.ndim - 1))
    return (values * weights).sum(point_axes, keepdim=True) / weights.sum(point_axes, keepdim=True)


def _build_channel_mask(values: Tensor, channels: Sequence[int]) -> Tensor:
    return torch.tensor([index in channels for index in range(values.shape[-1])], device=values.device)


class MeanPooling(nn.Module):
    """Replaces some output channels by their mean over the domain.

    Args:
        model: The wrapped model.
        channels: The indices of the output channels to pool.
    """

    def __init__(self, model: nn.Module, channels: Sequence[int]) -> None:
        super().__init__()
        self.model, self.channels = model, list(channels)

    def forward(self, v: Tensor, space: Space, target: Space, **settings: Any) -> Tensor:
        u = self.model(v, space, target, **settings)
        return torch.where(_build_channel_mask(u, self.channels), compute_domain_mean(u, target), u)


def split_amplitude(v: Tensor, space: Space, channels: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return `v` with `channels` divided by their amplitude and its logarithm appended, and the amplitudes."""
    mean_square = compute_domain_mean(v.square(), space)[..., list(channels)].mean(-1, keepdim=True)
    amplitude = (mean_square + MIN_MEAN_SQUARE).sqrt()
    scaled = torch.where(_build_channel_mask(v, channels), v / amplitude, v)
    log_amplitude = amplitude.log().expand(*v.shape[:-1], 1)
    return torch.cat([scaled, log_amplitude], -1), amplitude.flatten()


class AmplitudeScaling(nn.Module):
    """u = a·N(v / a, log a), where a is the root mean square of some input channels.

    If the amplitudes span a wide range, N only has to learn the deviation from proportionality.

    Args:
        model: The wrapped model N, which takes one more input channel than the wrapper.
        channels: The indices of the input channels that define the amplitude.
    """

    def __init__(self, model: nn.Module, channels: Sequence[int]) -> None:
        super().__init__()
        self.model, self.channels = model, list(channels)

    def forward(self, v: Tensor, space: Space, target: Space, **settings: Any) -> Tensor:
        scaled, amplitude = split_amplitude(v, space, self.channels)
        u = self.model(scaled, space, target, **settings)
        return u * amplitude.view(-1, *[1] * (u.ndim - 1))
