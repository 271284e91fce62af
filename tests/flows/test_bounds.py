"""The certified bounds, on known cases and on random flows."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flowop.flows import (
    RK4,
    Composition,
    Euler,
    Flow,
    Gated,
    Leaky,
    Midpoint,
    Separation,
    Split,
    Strang,
    discretisation_bound,
    flow_lipschitz_constant,
    lipschitz_constant,
    parameter_bound,
    slope_bound,
    stability,
    time_correction_bound,
)
from flowop.linear import Bias, DenseKernel, Pointwise, Spectral, Stencil, l1_bound, operator_norms
from flowop.spaces import Grid
from tests.flows.helpers import build_composition, build_separation, solve_exactly
from tests.spaces.helpers import assert_close, to_tensor

E = math.e
GRID = Grid.regular([5], extent=2)
OPERATORS = [
    lambda: Pointwise(2, 2),
    lambda: Stencil(2, 2, dim=1),
    lambda: Spectral(2, 2, [2]),
    lambda: Pointwise(2, 2) + DenseKernel(2, 2, hidden=3) + Bias(2, 2),
]
TOLERANCE = 1e-8
property_settings = settings(max_examples=25, deadline=None, derandomize=True, database=None)


@st.composite
def generate_flows(draw, is_separation=None):
    torch.manual_seed(draw(st.integers(0, 10**6)))
    slope, operator = draw(st.floats(-2, 2)), draw(st.sampled_from(OPERATORS))
    durations = draw(st.lists(st.floats(0.05, 0.45), min_size=1, max_size=2))
    is_separation = draw(st.booleans()) if is_separation is None else is_separation
    fields = [
        Separation(operator(), slope, draw(st.floats(-1, 1))) if is_separation else Composition(operator(), slope)
        for _ in durations
    ]
    return Flow(fields, durations, Euler(), draw(st.integers(1, 4))), draw(st.floats(0.01, 3)) * torch.randn(1, 5, 2)


def compute_max_distance(first, second):
    return (first - second).abs().max().item()


def replace_scheme(flow, scheme):
    return Flow(flow.fields, flow.durations, scheme, flow.steps)


def test_stability_takes_its_constants_from_different_flows():
    first, second, z = Flow([build_composition(0)]), Flow([build_composition(2)]), to_tensor([[1]])
    first_constants, second_constants = stability(first, second, z)
    assert_close([first_constants.bound, second_constants.paper_bound], [2 * (E**2 + 1), 4 * E**2])
    assert E**2 - 1 < parameter_bound(first, second, z) == pytest.approx(2 * (E**2 - 1))


def test_stability_uses_the_induced_norm():
    first, second = Flow([build_composition(np.zeros((8, 8)))]), Flow([build_composition(np.full((8, 8), 0.1))])
    assert_close(stability(first, second, torch.ones(1, 8))[0].bound, 2.580433, 1e-6)
    assert_close(operator_norms(DenseKernel(1, 1, function=lambda x, y: 3 + 0 * x), torch.ones(1, 5, 1), GRID), [6, 0])


def test_lipschitz_constants_match_their_formulas():
    weight, z = [[1, -2], [0, 1]], torch.ones(1, 2)
    assert lipschitz_constant(build_composition(weight, slope=-2), z) == 6
    assert lipschitz_constant(build_separation(weight, alpha=-0.5, slope=3), z) == 4.5


def test_parameter_bound_rejects_a_split_flow_that_would_violate_it():
    first, second = (Flow([build_separation(0, bias)], [0.9], Split()) for bias in (0.0, 0.01))
    z = to_tensor([[0]])
    assert_close(compute_max_distance(first(z), second(z)), 0.09)
    assert (
        compute_max_distance(solve_exactly(first, z), solve_exactly(second, z))
        <= parameter_bound(first, second, z, exact=True) + TOLERANCE
        < 0.09
    )
    with pytest.raises(ValueError, match="Euler flows"):
        parameter_bound(first, second, z)


def test_slope_bound_depends_on_the_sign_of_the_slope():
    first, second, z = (
        Flow([build_composition(1, slope=0.5)]),
        Flow([build_composition(1, slope=-0.5)]),
        to_tensor([[-1]]),
    )
    assert slope_bound(first, second, z, exact=True) >= E**0.5 - E**-0.5
    with pytest.raises(ValueError, match="one slope"):
        parameter_bound(first, second, z)


def test_shifted_breakpoint_gives_the_full_parameter_distance():
    fields = [build_separation(0, 1, alpha=0), build_separation(0, 3, alpha=0)]
    first, second = Flow(fields, [0.5, 0.5]), Flow(fields, [0.501, 0.499])
    assert stability(first, second, to_tensor([[0]]), exact=True)[0].distance == 2
    with pytest.raises(ValueError, match="same steps"):
        parameter_bound(first, second, to_tensor([[0]]))


def test_discretisation_bound_is_sharp_for_short_times():
    flow, z = Flow([build_separation(0)], [0.01]), to_tensor([[1]])
    assert 0.99 < (math.exp(0.01) - 1.01) / discretisation_bound(flow, z) <= 1


@property_settings
@given(generate_flows(), st.floats(1e-4, 1))
def test_parameter_bound_is_never_violated(case, perturbation):
    first, z = case
    second = deepcopy(first)
    for parameter in second.parameters():
        parameter.data += perturbation * torch.randn_like(parameter) / 3
    bound = parameter_bound(first, second, z, GRID) + TOLERANCE
    assert compute_max_distance(first(z, GRID), second(z, GRID)) <= bound
    assert compute_max_distance(solve_exactly(first, z, GRID), solve_exactly(second, z, GRID)) <= bound


@property_settings
@given(generate_flows(), st.floats(-2, 2))
def test_slope_bound_is_never_violated(case, slope):
    first, z = case
    second = deepcopy(first)
    for field in second.fields:
        field.activation = Leaky(slope)
    bound = slope_bound(first, second, z, GRID) + TOLERANCE
    assert compute_max_distance(first(z, GRID), second(z, GRID)) <= bound
    assert compute_max_distance(solve_exactly(first, z, GRID), solve_exactly(second, z, GRID)) <= bound


@property_settings
@given(generate_flows())
def test_discretisation_bound_is_never_violated(case):
    flow, z = case
    expected = solve_exactly(flow, z, GRID)
    for scheme in [Euler(), Split()] if isinstance(flow.fields[0], Separation) else [Euler()]:
        discretized = replace_scheme(flow, scheme)
        assert (
            compute_max_distance(discretized(z, GRID), expected)
            <= discretisation_bound(discretized, z, GRID) + TOLERANCE
        )


@property_settings
@given(generate_flows(), st.floats(0.1, 1.9))
def test_time_correction_bound_is_never_violated(case, step_fraction):
    flow, z = case
    h = step_fraction * max(flow.durations)
    distance = compute_max_distance(
        solve_exactly(flow, z, GRID), solve_exactly(flow.with_uniform_step(h).flow, z, GRID)
    )
    assert distance <= time_correction_bound(flow, h, z, GRID) + TOLERANCE


@property_settings
@given(generate_flows())
def test_lipschitz_constants_are_never_violated(case):
    flow, z = case
    other, field = z + 0.1 * torch.randn(50, 5, 2).sign(), flow.fields[0]
    assert (
        compute_max_distance(field(z, GRID), field(other, GRID)) <= 0.1 * lipschitz_constant(field, z, GRID) + TOLERANCE
    )
    for scheme in [Euler(), Midpoint(), RK4()] + [Split(), Strang()] * isinstance(field, Separation):
        discretized = replace_scheme(flow, scheme)
        assert (
            compute_max_distance(discretized(z, GRID), discretized(other, GRID))
            <= 0.1 * flow_lipschitz_constant(discretized, z, GRID) + TOLERANCE
        )


@pytest.mark.parametrize(
    "bound",
    [
        lambda flow, z: parameter_bound(flow, flow, z),
        lambda flow, z: slope_bound(flow, flow, z),
        lambda flow, z: time_correction_bound(flow, 0.3, z),
        discretisation_bound,
        flow_lipschitz_constant,
    ],
)
@pytest.mark.parametrize("field", [Gated, lambda operator: Composition(operator, activation=torch.square)])
def test_bounds_reject_unsupported_fields(bound, field):
    with pytest.raises(ValueError, match="expected Composition or Separation with a leaky ReLU"):
        bound(Flow([field(Pointwise(2, 2))]), torch.ones(1, 2))


def test_bounds_reject_unsupported_schemes_and_operators():
    with pytest.raises(ValueError, match="scheme=RK4"):
        discretisation_bound(Flow([build_composition(1)], scheme=RK4()), to_tensor([[1]]))
    with pytest.raises(ValueError, match="increase steps"):
        discretisation_bound(Flow([build_separation(0, alpha=-2)], scheme=Split()), to_tensor([[1]]))
    with pytest.raises(ValueError, match="has a Pointwise term"):
        l1_bound(Pointwise(1, 1), torch.ones(1, 5, 1), GRID)
