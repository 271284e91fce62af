"""Which channels are components of vectors, and how a symmetry acts on their normalized values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor

from flowop.messages import format_names, format_option
from flowop.spaces import Grid
from flowop.spaces.resampling import restrict
from flowop.spaces.symmetries import GridSymmetry
from flowop.surrogate.normalization import Normalizer, list_channel_names


def _find_channels(entry: str, normalizer: Normalizer) -> list[int]:
    """Return the channels of a name, of name:index, or of a comma-separated list of those. Empty if one is unknown."""
    channels_by_name = list_channel_names(normalizer.variables)
    names = [entry] if entry in channels_by_name else entry.split(",")
    if not channels_by_name.keys() >= set(names):
        return []
    return [channel for name in names for channel in channels_by_name[name]]


def infer_vectors(normalizers: Sequence[Normalizer], dim: int) -> list[str]:
    """Return the names of the real fields with a channel for each of several axes."""
    variables = [variable for normalizer in normalizers for variable in normalizer.variables]
    names = [v.name for v in variables if v.is_field and not v.layout.is_complex and v.channel_count == dim > 1]
    return list(dict.fromkeys(names))


def check_channel_names(entries_by_option: Mapping[str, Sequence[str]], normalizers: Sequence[Normalizer]) -> None:
    names = format_names(variable.name for normalizer in normalizers for variable in normalizer.variables)
    for option, entries in entries_by_option.items():
        for entry in entries:
            if not any(_find_channels(entry, normalizer) for normalizer in normalizers):
                raise ValueError(
                    f"{format_option(option)}: {entry!r} names no arrays or channels of one role, among {names}"
                )


@dataclass
class ChannelAction:
    """One role's `vectors`, each with a channel for every axis, and its `odd` channels, which a reflection negates."""

    normalizer: Normalizer
    vectors: list[list[int]]
    odd: list[int]
    _offsets: dict[Grid, Tensor] = field(default_factory=dict)

    @classmethod
    def from_names(cls, normalizer: Normalizer, vectors: Sequence[str], odd: Sequence[str]) -> Self:
        dim = normalizer.space.dim
        components = {entry: channels for entry in vectors if (channels := _find_channels(entry, normalizer))}
        for entry, channels in components.items():
            if len(set(channels)) != len(channels) or len(channels) != dim:
                raise ValueError(
                    f"{format_option('vectors')}: {entry} needs one channel for each of {dim} axes, "
                    f"but has {len(set(channels))}"
                )
        odd_channels = [channel for entry in odd for channel in _find_channels(entry, normalizer)]
        vector_channels = [channel for channels in components.values() for channel in channels]
        if normalizer.log_transformed[odd_channels + vector_channels].any():
            raise ValueError(f"{format_option('symmetry')}: a log-transformed channel cannot change sign")
        return cls(normalizer, list(components.values()), odd_channels)

    def _get_offset(self, grid: Grid) -> Tensor:
        """Return what normalization subtracted, on `grid`, or on a single point if it is the same everywhere."""
        if grid not in self._offsets:
            fine_grid = self.normalizer.space
            assert isinstance(fine_grid, Grid)
            offset = torch.from_numpy(self.normalizer.offset * (self.normalizer.scale > 0))[None]
            corner = offset[(slice(1),) * (1 + grid.dim)]
            is_uniform = (offset == corner).all()
            self._offsets[grid] = corner if is_uniform else restrict(offset - corner, fine_grid, grid) + corner
        return self._offsets[grid]

    def apply(self, values: Tensor, symmetry: GridSymmetry, grid: Grid) -> Tensor:
        """Return normalized values (batch, *grid, channels) as if `symmetry` had been applied to the physical ones."""
        channel_count, matrix = self.normalizer.channel_count, symmetry.matrix
        if not channel_count:
            return values
        order, signs = np.arange(channel_count), np.ones(channel_count)
        for channels in self.vectors:
            order[channels], signs[channels] = abs(matrix) @ channels, matrix.sum(1)
        signs[self.odd] *= round(np.linalg.det(matrix))
        permutation = order.tolist()
        scale, offset = np.where(self.normalizer.scale, self.normalizer.scale, 1), self._get_offset(grid)
        # Large offsets cancel here in float64, before they are added to the values.
        transformed_offset = symmetry.apply(offset, grid)[..., permutation] * torch.from_numpy(signs)
        bias = (transformed_offset - offset) / torch.from_numpy(scale)
        gain = values.new_tensor(signs * scale[order] / scale)
        return torch.addcmul(bias.to(values), symmetry.apply(values, grid)[..., permutation], gain).contiguous()
