"""Operator norms and the L¹ bound."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flowop.linear import Bias, DenseKernel, Stencil, l1_bound, operator_norms
from flowop.spaces import Grid
from tests.spaces.helpers import assert_close

GRID = Grid.regular([5], extent=2)
TOLERANCE = 1e-8
property_settings = settings(max_examples=25, deadline=None, derandomize=True, database=None)


def test_stencil_norm_sums_all_taps():
    stencil = Stencil(2, 3)
    assert_close(operator_norms(stencil, torch.ones(1, 200, 200, 2))[0], stencil.weight.abs().sum((1, 2, 3)).max())


@pytest.mark.parametrize("cell_count", [2, 10, 100])
def test_l1_bound_is_attained_by_an_impulse(cell_count):
    grid, impulse = Grid.regular([cell_count], nodes="centres"), torch.zeros(1, cell_count, 1)
    impulse[0, 1] = cell_count
    layer = DenseKernel(1, 1, function=lambda x, y: 2 + 0 * x) + Bias(1, 1, function=torch.ones_like)
    assert_close(layer(impulse, grid), [3] * cell_count)
    assert_close(l1_bound(layer, impulse, grid), [3])


@property_settings
@given(st.integers(0, 10**6))
def test_l1_bound_is_never_violated(seed):
    torch.manual_seed(seed)
    layer, a = DenseKernel(3, 2, hidden=4) + Bias(3, 2), torch.randn(20, 5, 3) ** 5
    assert (layer(a, GRID).abs().amax((1, 2)) <= l1_bound(layer, a, GRID) + TOLERANCE).all()
