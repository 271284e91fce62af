"""Inversion of flows."""

import math

import pytest
import torch

from flowop.flows import RK4, Composition, Euler, Flow, Gated, Midpoint, Separation, Split, Strang
from flowop.linear import Pointwise, Spectral, Stencil
from flowop.spaces import Grid
from tests.flows.helpers import ROTATION, build_composition, build_separation
from tests.spaces.helpers import assert_close, to_tensor


def test_split_inverse_and_its_determinant():
    flow = Flow([build_separation(ROTATION, [1, -1])], [0.5], Split())
    assert_close(flow.inverse(to_tensor([1, -4])), [1, -2])
    assert_close(torch.autograd.functional.jacobian(flow, to_tensor([1, -2])).slogdet()[1], math.log(10 / 3))


@pytest.mark.parametrize(
    "build_flow",
    [
        lambda: Flow([build_separation(-2, 1)], [0.5], Split()),
        lambda: Flow([build_composition(-1)], [1], Euler()),
        lambda: Flow([Gated(Pointwise(1, 1))]),
    ],
)
def test_inverse_rejects_a_step_that_may_not_be_injective(build_flow):
    with pytest.raises(ValueError, match=r"injective|Gated"):
        build_flow().inverse(to_tensor([[1]]))


@pytest.mark.parametrize(
    "operator", [lambda: Pointwise(2, 2), lambda: Stencil(2, 2, dim=1), lambda: Spectral(2, 2, [4])]
)
@pytest.mark.parametrize(
    ("field", "scheme"),
    [
        (Composition, Euler()),
        (Composition, RK4()),
        (Separation, Midpoint()),
        (Separation, Split()),
        (Separation, Strang()),
    ],
)
def test_inverse_recovers_the_initial_state(operator, field, scheme):
    grid, z = Grid.regular([7]), torch.randn(3, 7, 2)
    flow = Flow([field(operator(), -0.5) for _ in range(2)], [0.4, 0.6], scheme, 3)
    assert_close(flow.inverse(flow(z, grid), grid), z, 1e-11)


def test_large_images_invert_by_iteration():
    flow, z = Flow([Separation(Stencil(2, 2))], [0.5], Split(), 4), torch.randn(1, 50, 50, 2)
    assert_close(flow.inverse(flow(z)), z, 1e-11)


@pytest.mark.parametrize(
    ("damping", "dtype", "is_invertible"),
    [(0, torch.float32, True), (10, torch.float64, True), (20, torch.float32, False), (40, torch.float64, False)],
)
def test_inverse_raises_if_rounding_error_exceeds_the_tolerance(damping, dtype, is_invertible):
    weights = torch.randn(64, 16, 16) / 4 - damping * torch.eye(16)
    flow = Flow([build_separation(w.numpy(), torch.randn(16).numpy(), slope=0.1) for w in weights], None, Split()).to(
        dtype
    )
    z = torch.randn(8, 16, dtype=dtype)
    if is_invertible:
        assert_close(flow.inverse(flow(z)), z, torch.finfo(dtype).eps ** 0.5)
    else:
        with pytest.raises(ValueError, match="rounding could cause"):
            flow.inverse(flow(z))
