"""Convolutions parameterized by their lowest Fourier modes."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from flowop.linear.operator import Map, Operator
from flowop.linear.pointwise import create_uniform_parameter
from flowop.spaces import Grid, Points, Space
from flowop.spaces.fourier import CloudTransform, FourierTransform, get_wavenumbers


class FourierMultiplier(Operator):
    """Wz = Σₖ Rₖ ẑₖ exp(2πi k·x / period), over the wavenumbers with |kᵢ| ≤ modes[i] // 2.

    The weights define the same operator on every grid and cloud in one box. Modes that a grid cannot resolve are zero.
    """

    def __init__(self, in_channels: int, out_channels: int, modes: Sequence[int]) -> None:
        super().__init__(in_channels, out_channels)
        if not modes or min(modes) < 1:
            raise ValueError(f"modes={tuple(modes)}, expected a positive count for each axis")
        self.modes = tuple(modes)
        self.mode_shape = tuple(map(len, get_wavenumbers(modes)))

    @abstractmethod
    def build_multiplier(self) -> Map:
        """Return Rₖ as a map of coefficients of shape (batch, *wavenumbers, 2, channels)."""

    def build_transform(self, space: Space | None) -> FourierTransform | CloudTransform:
        if isinstance(space, Points):
            return CloudTransform(space, self.modes, next(self.parameters()))
        if isinstance(space, Grid):
            return FourierTransform(space, self.modes, next(self.parameters()))
        raise ValueError(f"{type(self).__name__} needs a Grid or Points, got {type(space).__name__} as `space`")

    def bind(self, space: Space | None) -> Map:
        transform, multiply = self.build_transform(space), self.build_multiplier()
        return lambda z: transform.synthesize(multiply(transform.analyze(z)))

    def between(self, source: Space, target: Space) -> Map:
        if target == source:
            return self.bind(source)
        source_transform, target_transform = self.build_transform(source), self.build_transform(target)
        source_periods, target_periods = source_transform.periods, target_transform.periods
        if not all(map(partial(math.isclose, rel_tol=1e-6), source_periods, target_periods, strict=True)):
            raise ValueError(
                f"target has Fourier periods {target_periods}, expected {source_periods}: "
                f"{type(self).__name__} needs the same box for source and target"
            )
        multiply = self.build_multiplier()
        return lambda z: target_transform.synthesize(multiply(source_transform.analyze(z)))

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, modes={self.modes}"


class Spectral(FourierMultiplier):
    """A Fourier multiplier with a full complex matrix for each mode, as in FNO.

    Args:
        in_channels: The channel count of the input.
        out_channels: The channel count of the output.
        modes: For each axis, a count m that retains the wavenumbers |k| ≤ m // 2.

    >>> Spectral(3, 5, modes=(8, 8))(torch.ones(2, 15, 20, 3), Grid.regular((15, 20))).shape
    torch.Size([2, 15, 20, 5])
    """

    def __init__(self, in_channels: int, out_channels: int, modes: Sequence[int]) -> None:
        super().__init__(in_channels, out_channels, modes)
        mode_count = math.prod(self.mode_shape)
        self.weight = create_uniform_parameter(mode_count, 2, in_channels, out_channels, fan_in=2 * in_channels)

    def build_multiplier(self) -> Map:
        return partial(_multiply_modes, self.weight.flatten(1, 2))


class FactorisedSpectral(FourierMultiplier):
    """A Fourier multiplier with a gain for each mode and channel, then a matrix for each axis's wavenumber.

    The number of matrices is the sum of the mode counts, not their product. Each gain is scaled by a fixed envelope
    that decays to 1/5 at the highest mode, because high modes trained at the full learning rate mostly add noise.

    Args:
        in_channels: The channel count of the input.
        out_channels: The channel count of the output.
        modes: For each axis, a count m that retains the wavenumbers |k| ≤ m // 2.
    """

    envelope: Tensor

    def __init__(self, in_channels: int, out_channels: int, modes: Sequence[int]) -> None:
        super().__init__(in_channels, out_channels, modes)
        self.gain = nn.Parameter(torch.ones(*self.mode_shape, in_channels))
        fractions = (
            torch.tensor(wavenumbers) / count for wavenumbers, count in zip(get_wavenumbers(modes), modes, strict=True)
        )
        squared_frequencies = torch.stack(torch.meshgrid(*fractions, indexing="ij"), -1).square().sum(-1, keepdim=True)
        self.register_buffer("envelope", 1 / (1 + 16 * squared_frequencies), persistent=False)
        sizes = [out_channels] * (len(modes) - 1) + [in_channels]
        self.weights = nn.ParameterList(
            create_uniform_parameter(count, 2, size, out_channels, fan_in=size)
            for count, size in zip(self.mode_shape, sizes, strict=True)
        )

    def build_multiplier(self) -> Map:
        gain = (self.gain * self.envelope)[..., None, :]
        if len(self.modes) == 1:
            return lambda coefficients: _multiply_modes(self.weights[0].flatten(1, 2), coefficients * gain)
        matrices = [_to_real_matrices(weight) for weight in self.weights]

        def multiply(coefficients: Tensor) -> Tensor:
            values = coefficients * gain
            # Each product brings the last wavenumber axis to the front, which needs no copy.
            for matrix in reversed(matrices):
                values = torch.bmm(values.view(-1, *matrix.shape[:2]).transpose(0, 1), matrix)
            # Without the intermediate flatten, torch.export cannot prove the view valid for every batch size.
            return values.flatten().view(math.prod(self.mode_shape), -1, 2, self.out_channels).transpose(0, 1)

        return multiply


def _multiply_modes(weight: Tensor, coefficients: Tensor) -> Tensor:
    """Multiply each mode's coefficients by its complex matrix, stored with shape (2 × in, out)."""
    # There are more weights than coefficients, so the coefficients are expanded for the complex product.
    real, imaginary = coefficients.flatten(1, -3).transpose(0, 1).unbind(-2)
    expanded = torch.cat([real, -imaginary, imaginary, real], -1).view(len(weight), -1, weight.shape[1])
    return torch.bmm(expanded, weight).unflatten(1, (-1, 2)).transpose(0, 1)


def _to_real_matrices(weight: Tensor) -> Tensor:
    """Convert complex matrices (modes, 2, in, out) to real ones that act on concatenated real and imaginary parts."""
    real, imaginary = weight.unbind(1)
    return torch.cat([torch.cat([real, imaginary], 2), torch.cat([-imaginary, real], 2)], 1)
