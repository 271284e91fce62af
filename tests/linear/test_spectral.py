"""Fourier multipliers and potential filters."""

import itertools
import math

import numpy as np
import pytest
import torch

from flowop.linear import FactorisedSpectral, FromPotentials, Potentials, Spectral
from flowop.spaces import Grid, fourier
from flowop.spaces.fourier import get_wavenumbers
from tests.spaces.helpers import assert_close, to_tensor


def iterate_mode_matrices(operator):
    """Yield each retained wavenumber with its complex matrix, read from the weights."""
    for index, k in enumerate(itertools.product(*get_wavenumbers(operator.modes))):
        if isinstance(operator, Spectral):
            yield k, torch.complex(*operator.weight[index])
        else:
            mode_indices = np.unravel_index(index, operator.mode_shape)
            envelope = 1 / (1 + (4 * to_tensor(k) / to_tensor(operator.modes)).square().sum())
            matrix = (envelope * operator.gain[mode_indices]).diag().cdouble()
            for weight, axis_index in reversed(list(zip(operator.weights, mode_indices, strict=True))):
                matrix = matrix @ torch.complex(*weight[axis_index])
            yield k, matrix


def evaluate_fourier_series(operator, z, grid):
    x, weights = grid.coordinates(), grid.weights()
    periods = to_tensor([axis.extent * (1 if axis.periodic else 1.25) for axis in grid.axes])
    total = 0
    for k, matrix in iterate_mode_matrices(operator):
        wave = torch.exp(2j * math.pi * (x * to_tensor(k) / periods).sum(-1))[..., None]
        coefficient = (z * wave.conj() * weights[..., None]).flatten(1, -2).sum(1) / periods.prod()
        total = total + (2 if k[0] else 1) * torch.einsum("bo,...o->b...o", coefficient @ matrix, wave).real
    return total


@pytest.mark.parametrize("operator_type", [Spectral, FactorisedSpectral])
@pytest.mark.parametrize(
    "grid",
    [
        Grid.regular([11]),
        Grid.regular([8], periodic=True, extent=3),
        Grid.regular([7, 10], periodic=[True, False], extent=[1, 2], nodes="centres"),
        Grid.regular([6, 7, 9], periodic=[False, True, True]),
    ],
)
def test_spectral_operators_equal_their_fourier_series(operator_type, grid):
    operator, z = operator_type(2, 3, (4, 5, 2)[: grid.dim]), torch.randn(2, *grid.shape, 2)
    assert_close(operator(z, grid), evaluate_fourier_series(operator, z, grid))


@pytest.mark.parametrize(
    "grid",
    [
        Grid.regular([300], periodic=True, extent=3),
        Grid.regular([280], periodic=True),
        Grid.regular([301], periodic=True, nodes="centres"),
        Grid.regular([257, 4]),
        Grid.regular([240], nodes="centres"),
        Grid.regular([250], extent=2),
    ],
)
def test_fft_and_matrix_transforms_agree(grid, monkeypatch):
    operator, z = FactorisedSpectral(2, 3, (280, 2)[: grid.dim]), torch.randn(2, *grid.shape, 2)
    assert isinstance(operator.build_transform(grid).axis_transforms[0], fourier._BluesteinTransform)
    fft_output = operator(z, grid)
    monkeypatch.setattr(fourier, "MIN_FFT_WAVENUMBERS", math.inf)
    assert_close(fft_output, operator(z, grid))


def evaluate_sinusoids(grid):
    x = 2 * math.pi * grid.coordinates()
    return torch.stack([torch.sin(x.sum(-1) + 1), torch.cos(2 * x[..., 0] - 3 * x[..., -1])], -1)[None]


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("operator_type", [Spectral, FactorisedSpectral])
def test_same_weights_agree_at_odd_even_and_too_small_sizes(operator_type, dim):
    operator = operator_type(2, 2, [16] * dim)
    for size in (8, 9, 15, 16, 17, 32, 85):
        grid = Grid.regular([size] * dim, periodic=True)
        doubled = grid.resize([2 * size if size < 32 else size + 1] * dim)
        coarse, fine = (operator(evaluate_sinusoids(g), g) for g in (grid, doubled))
        nodes = slice(None, None, 2) if size < 32 else slice(1)
        assert_close(fine[(0, *[nodes] * dim)], coarse[(0, *[slice(None) if size < 32 else nodes] * dim)], 1e-11)


@pytest.mark.parametrize(
    "build",
    [
        lambda: Spectral(4, 2, (6, 16)),
        lambda: FactorisedSpectral(4, 2, (6, 16)),
        lambda: Potentials(4, 2, 0.1),
        lambda: FromPotentials(1, 2, 0.1),
    ],
)
def test_periodic_operator_commutes_with_a_shift(build):
    grid, z, operator = Grid.regular([9, 12], periodic=True), torch.randn(2, 9, 12, 4), build()
    assert_close(operator(z.roll((2, 5), (1, 2)), grid), operator(z, grid).roll((2, 5), (1, 2)))


@pytest.mark.parametrize("build", [lambda: FactorisedSpectral(1, 2, (6, 6)), lambda: Potentials(1, 2, 0.1)])
def test_outputs_on_a_bounded_grid_converge_under_refinement(build):
    operator, outputs = build(), []
    for factor in (1, 2, 4, 8):
        grid = Grid.regular([11 * factor + 1, 39 * factor + 1], extent=[1, 3])
        x, y = grid.coordinates().unbind(-1)
        outputs.append(operator((x.exp() * torch.cos(y))[None, ..., None], grid)[:, ::factor, ::factor])
    changes = [(fine - coarse).norm() for coarse, fine in itertools.pairwise(outputs)]
    # First order at least: the potentials have a kink on the boundary.
    assert all(later < 0.6 * earlier for earlier, later in itertools.pairwise(changes))


@pytest.mark.parametrize("nodes", ["periodic", "ends", "centres"])
def test_potentials_solve_the_screened_poisson_equation(nodes):
    grid = Grid.regular([17], periodic=True, nodes=nodes, extent=2)
    phase, k = 2 * math.pi * grid.coordinates(), 2 * math.pi * 0.2
    expected = torch.cat([phase.sin(), phase.sin() / (1 + k * k), 2 * k * phase.cos() / (1 + k * k)], -1)
    assert_close(Potentials(1, 1, 0.1)(phase.sin()[None], grid), expected)
    assert_close(FromPotentials(1, 1, 0.1)(phase.sin()[None].expand(-1, -1, 3), grid), expected.sum(-1))


@pytest.mark.parametrize("shape", [(20, 20, 10), (85, 85)])
def test_bfloat16_approximates_float32_on_non_power_of_two_sizes(shape):
    operator, grid = FactorisedSpectral(8, 8, [8] * len(shape)).float(), Grid.regular(shape)
    z, results = torch.randn(1, *shape, 8).float().requires_grad_(), []
    for uses_autocast in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=uses_autocast):
            output = operator(z, grid).float()
        results.append((output, *torch.autograd.grad(output.square().sum(), z)))
    for expected, actual in zip(*results, strict=True):
        assert 0 < (actual - expected).norm() < 0.02 * expected.norm()


def test_missing_or_mismatched_grid_is_rejected():
    operator, z = Spectral(1, 1, (4, 4)), torch.ones(1, 6, 8, 1)
    with pytest.raises(ValueError, match="needs a Grid or Points"):
        operator(z)
    with pytest.raises(ValueError, match="expected shape"):
        operator(z, Grid.regular([8, 6]))
    with pytest.raises(ValueError, match="one count for each"):
        operator(z, Grid.regular([48]))
