"""Orthonormal bases and their inner products."""

import math

import numpy as np
import pytest
import torch

from flowop.spaces import Basis, Grid
from flowop.spaces.bases import build_gram_matrix
from tests.spaces.helpers import assert_close, to_tensor


def test_coefficients_use_the_quadrature_weights():
    grid = Grid.regular([16], periodic=True)
    sines = 2**0.5 * torch.sin(2 * math.pi * to_tensor([1, 2, 3])[:, None] * grid.coordinates().T)
    v = (to_tensor([3, 2, 1]) @ sines).view(1, 16, 1)
    assert_close(Basis.spanning(sines, grid).encode(v), [3, 2, 1])
    truncated_basis = Basis.spanning(sines[:2], grid)
    assert_close(grid.weights() @ (v - truncated_basis.decode(truncated_basis.encode(v)))[0] ** 2, 1)
    assert_close(truncated_basis.truncation_errors(v), [(5 / 14) ** 0.5, (1 / 14) ** 0.5])


@pytest.mark.parametrize("periodic", [False, True])
def test_h1_inner_product_matches_the_integral(periodic):
    grid = Grid.regular([200, 150], periodic=periodic, extent=[1, 2])
    x, y = grid.coordinates().unbind(-1)
    u = (torch.sin(2 * math.pi * x) * torch.cos(math.pi * y)).flatten().numpy()
    assert_close(u @ build_gram_matrix(grid, "H1") @ u, (1 + 5 * math.pi**2) / 2, 1e-3)


@pytest.mark.parametrize("kind", ["pod", "fourier", "cosine"])
@pytest.mark.parametrize("inner_product", ["L2", "H1", "matrix"])
def test_every_basis_is_orthonormal_in_every_inner_product(kind, inner_product):
    grid, samples = Grid.regular([6, 7], extent=[1, 2], periodic=[True, False]), torch.randn(12, 6, 7, 2)
    if inner_product == "matrix":
        factor = torch.randn(42, 42)
        inner_product = factor @ factor.T + torch.eye(42)
    basis = getattr(Basis, kind)(*[samples] * (kind == "pod"), grid, 10, inner_product)
    functions = basis.functions.numpy()
    assert_close(functions @ build_gram_matrix(grid, inner_product) @ functions.T, np.eye(10))
    coefficients = torch.randn(3, 10, 2)
    assert_close(basis.encode(basis.decode(coefficients)), coefficients)


def test_pod_truncation_matches_the_singular_values_and_sets_the_rank():
    grid = Grid.regular([20])
    samples = (torch.randn(30, 20) * 0.5 ** torch.arange(20))[..., None]
    energies = torch.linalg.svdvals(samples[..., 0] * grid.weights().sqrt()) ** 2
    expected = (1 - energies.cumsum(0) / energies.sum())[:12].sqrt()
    basis = Basis.pod(samples, grid, 12)
    assert_close(basis.truncation_errors(samples), expected, 1e-9)
    assert basis.truncated(samples, 1.01 * expected[6]).rank == 7


def test_invalid_gram_matrix_and_rank_are_rejected():
    grid = Grid.regular([4])
    with pytest.raises(ValueError, match="positive definite"):
        Basis.cosine(grid, 2, -torch.eye(4))
    with pytest.raises(ValueError, match=r"in \[1, 4\]"):
        Basis.cosine(grid, 5)
