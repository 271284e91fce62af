"""The constructions from the paper's proofs."""

import math

import pytest
import torch
from torch import nn

from flowop.flows import (
    RK4,
    Composition,
    Euler,
    Flow,
    Separation,
    Signed,
    Split,
    activation_flow,
    as_convolution_flow,
    as_stencil_flow,
    double_width,
    sufficient_width,
)
from flowop.linear import Pointwise
from flowop.spaces import Grid
from tests.flows.helpers import build_composition, build_pointwise, solve_exactly
from tests.spaces.helpers import assert_close, to_tensor


def test_double_width_orders_weight_blocks_like_the_state():
    lift, wide_flow, readout = double_width(Flow([Signed(build_pointwise([[1, 2], [3, 4]], [5, 6]), [-1, 1], 0.5)]))
    field = wide_flow.fields[0]
    assert_close(field.operator.weight, [[0, 0, 0, 0], [3, 4, -3, -4], [1, 2, -1, -2], [0, 0, 0, 0]])
    assert_close(field.operator.bias, [0, 6, 5, 0])
    assert_close(readout(field(lift(to_tensor([1, -4])))), [1, -3.5])


def test_doubled_identity_field_grows_exponentially():
    model = nn.Sequential(
        *double_width(Flow([Signed(build_pointwise([[1, 0], [0, 1]]), [1, 1], 0.5)], [1], RK4(), 300))
    )
    assert_close(model(to_tensor([1, 2])), [math.e, 2 * math.e], 1e-9)


@pytest.mark.parametrize("slope", [-2, -1, 0, 0.5, 1, 2])
def test_double_width_commutes_with_euler_for_every_slope(slope):
    flow, z = Flow([Signed(Pointwise(3, 3), torch.randn(3), slope) for _ in range(3)], steps=2), torch.randn(9, 3)
    assert_close(nn.Sequential(*double_width(flow))(z), flow(z))


@pytest.mark.parametrize(("slope", "time", "expected"), [(0.5, 2 * math.log(2), [-2, 4]), (2, math.log(2), [-4, 2])])
def test_activation_flow_equals_the_activation_up_to_a_factor(slope, time, expected):
    flow, factor = activation_flow(2, slope)
    assert_close([flow.duration, factor], [time, expected[1]])
    assert_close(flow(to_tensor([-1, 1])), expected)
    assert_close(solve_exactly(flow, to_tensor([-1, 1])), expected, 1e-9)


@pytest.mark.parametrize("slope", [0, -1])
def test_activation_flow_rejects_non_positive_slopes(slope):
    with pytest.raises(ValueError, match="strictly increasing"):
        activation_flow(1, slope)


@pytest.mark.parametrize(("sizes", "widths"), [((1, 1), (6, 3)), ((2, 1), (10, 5)), ((1, 7), (14, 7))])
def test_sufficient_widths(sizes, widths):
    assert (sufficient_width(*sizes, "composition"), sufficient_width(*sizes, "separation")) == widths


def test_width_two_gives_the_absolute_value_and_width_one_is_monotone():
    x = torch.linspace(-1, 1, 21)[:, None]
    assert_close(
        nn.Sequential(
            build_pointwise([[1], [0]]), Flow([build_composition([[0, 0], [1, 0]])]), build_pointwise([[-3, 4]])
        )(x),
        x.abs(),
    )
    scalar_flow = Flow([Composition(Pointwise(1, 1), -0.5) for _ in range(4)], steps=8)
    assert (scalar_flow(x).diff(dim=0) > 0).all()


def test_constant_kernels_average_and_centered_stencils_do_not():
    flow, z = Flow([build_composition(2)]), to_tensor([[[1], [3]]])
    assert_close(as_convolution_flow(flow, 1).fields[0].operator(z, Grid.regular([2], nodes="centres")), [4, 4])
    assert_close(as_stencil_flow(flow, dim=1).fields[0].operator(z), [2, 6])
    grid = Grid.regular([5], extent=2)
    assert_close(
        as_convolution_flow(Flow([build_composition(3)]), 2).fields[0].operator(grid.coordinates()[None], grid), [3] * 5
    )


@pytest.mark.parametrize(("field", "scheme"), [(Composition, Euler()), (Separation, Split())])
def test_convolutional_realizations_equal_the_dense_flow(field, scheme):
    flow, z = Flow([field(Pointwise(3, 3), 0.5) for _ in range(2)], None, scheme, 2), torch.randn(2, 4, 5, 3)
    for padding in ("zeros", "circular"):
        assert_close(as_stencil_flow(flow, padding=padding)(z), flow(z))
    constant = z[:, :1, :1].expand_as(z)
    assert_close(as_convolution_flow(flow, 6)(constant, Grid.regular([4, 5], extent=[2, 3])), flow(constant))
