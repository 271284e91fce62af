"""Quadrature and validation of grids."""

import math

import numpy as np
import pytest

from flowop.spaces import Axis, Basis, Grid
from flowop.spaces.bases import build_gram_matrix
from flowop.spaces.fourier import get_max_wavenumber
from flowop.spaces.resampling import interpolate, restrict
from tests.spaces.domains import (
    build_graded_axis,
    evaluate_sine,
)
from tests.spaces.helpers import assert_close


@pytest.mark.parametrize("cell_count", [3, 16])
def test_quadrature_errors_match_their_formulas(cell_count):
    for grid, error in (
        (Grid.regular([cell_count], nodes="centres"), -1 / 12),
        (Grid.regular([cell_count + 1]), 1 / 6),
    ):
        assert_close(grid.weights() @ grid.coordinates() ** 2, 1 / 3 + error / cell_count**2)


@pytest.mark.parametrize("nodes", ["ends", "centres", "periodic"])
@pytest.mark.parametrize("periodic", [False, True])
def test_weights_sum_to_the_measure(nodes, periodic):
    assert_close(Grid.regular([5, 6], extent=[2, 3], nodes=nodes, periodic=periodic).weights().sum(), 6)


@pytest.mark.parametrize("periodic", [False, True])
def test_nonuniform_grid_integrates_differentiates_and_resamples(periodic):
    fine = Grid((build_graded_axis(120, periodic), Axis(61, 2.0)))
    coarse, u = fine.resize([50, 40]), evaluate_sine(fine).flatten().numpy()
    assert_close(coarse.axes[0].coordinates(), build_graded_axis(50, periodic).coordinates(), 1e-5)
    assert_close(fine.weights().sum(), 4)
    assert_close(u @ build_gram_matrix(fine, "H1") @ u, 2 + 4 * math.pi**2, 2e-3)
    assert_close(restrict(evaluate_sine(fine)[None], fine, coarse), evaluate_sine(coarse), 1e-3)
    assert_close(interpolate(evaluate_sine(coarse)[None].numpy(), coarse, fine), evaluate_sine(fine), 1e-3)
    assert Basis.fourier(fine, 13).truncation_errors(evaluate_sine(fine)[None])[-1] < 1e-9


def test_widest_cell_limits_the_wavenumbers():
    assert get_max_wavenumber(Axis(8, periodic=True, positions=tuple(np.arange(8) / 8))) == 3
    assert get_max_wavenumber(Axis(81, periodic=True, positions=tuple(np.arange(81) / 100))) == 2


@pytest.mark.parametrize("positions", [(0, 0.5, 0.5), (0, 0.5, 1.1), (0, 1), (0, math.nan, 1)])
def test_invalid_positions_are_rejected(positions):
    with pytest.raises(ValueError, match="positions"):
        Axis(3, positions=positions)
