"""Nonlinearities other than the leaky ReLU."""

import math

import pytest
import torch
from torch.nn import functional

from flowop.flows import (
    RK4,
    Composition,
    Euler,
    Flow,
    Prescribed,
    Projection,
    Separation,
    SoftThreshold,
    Split,
    Squareplus,
    lipschitz_constant,
)
from tests.flows.helpers import build_pointwise
from tests.spaces.helpers import assert_close, to_tensor


def build_split_flow(nonlinearity, step_count=1, channels=1):
    field = Separation(build_pointwise(torch.zeros(channels, channels).numpy()), alpha=1.0, activation=nonlinearity)
    return Flow([field], [step_count / 2], Split(), step_count)


@pytest.mark.parametrize(
    ("name", "z", "expected"),
    [
        ("sigmoid", 0.75, 1.5 - 2 * math.log(3)),
        ("tanh", 0.5, 1 - math.log(3)),
        ("softplus", math.log(2), 2 * math.log(2)),
        ("elu", -0.5, 2 * math.log(2) - 1),
        ("softsign", 0.5, -1),
        (0.25, -1, 6),
    ],
)
def test_prescribed_activation_solves_the_implicit_equation(name, z, expected):
    psi, y = Prescribed(name, 0.5), torch.linspace(-4, 4, 41)[:, None]
    assert_close(psi(to_tensor(z)), expected)
    solution = build_split_flow(psi)(y)
    assert_close(solution - 0.5 * psi(solution), y)


def test_softmax_solves_the_implicit_equation_up_to_a_constant():
    psi, y = Prescribed("softmax", 0.5), to_tensor([0, math.log(3)])
    z = build_split_flow(psi, channels=2)(y)
    assert_close(z, [0.25, 0.75])
    assert_close(z - 0.5 * psi(z) - y, [-math.log(4)] * 2)


def test_prescribed_activation_rejects_other_step_sizes_and_schemes():
    flow = build_split_flow(Prescribed("sigmoid", 0.5), 64)
    assert_close(flow(to_tensor([[0.1], [0.9]])), [0.659046068407] * 2)
    with pytest.raises(ValueError, match="step × alpha"):
        flow(to_tensor([0.1]), steps=128)
    with pytest.raises(ValueError, match="requires scheme=Split"):
        Flow(flow.fields, scheme=Euler())(to_tensor([0.1]))


@pytest.mark.parametrize(
    ("nonlinearity", "expected"),
    [
        (Projection("relu"), [0, 0.25, 2]),
        (Projection("hardtanh"), [-1, 0.25, 1]),
        (SoftThreshold(), [-1.5, 0, 1.5]),
        (Squareplus(), [(y + math.sqrt(y * y + 2)) / 2 for y in (-2, 0.25, 2)]),
    ],
)
def test_step_independent_nonlinearities_give_their_activations(nonlinearity, expected):
    flow, y = build_split_flow(nonlinearity), to_tensor([[-2], [0.25], [2]])
    assert_close(flow(y), expected)
    assert_close(flow.to_network()(y), expected)
    with pytest.raises(ValueError, match="leaky ReLU"):
        lipschitz_constant(flow.fields[0], y)
    with pytest.raises(ValueError, match="leaky ReLU"):
        flow.inverse(y)


def test_squareplus_is_smooth_at_zero():
    assert_close(build_split_flow(Squareplus())(to_tensor([1])), [(1 + 3**0.5) / 2])
    assert torch.autograd.gradcheck(build_split_flow(Squareplus()), to_tensor([[-3], [0], [2]]).requires_grad_())


def test_layer_norm_projects_onto_unit_variance():
    assert_close(build_split_flow(Projection("layer-norm"), channels=2)(to_tensor([1, 5])), [-1, 1])


def test_set_valued_nonlinearity_rejects_explicit_schemes():
    with pytest.raises(ValueError, match="set-valued"):
        Flow([Separation(build_pointwise(0), activation=SoftThreshold())], scheme=RK4())(to_tensor([1]))


def test_gelu_works_with_explicit_schemes_but_not_with_split():
    z = to_tensor([[-1.501654097], [-0.248939694]])
    assert_close(Composition(build_pointwise(1), activation=functional.gelu)(z), [-0.1, -0.1], 1e-9)
    assert_close(Flow([Separation(build_pointwise(0), alpha=1.0, activation=functional.gelu)])(z), z - 0.1, 1e-9)
    with pytest.raises(ValueError, match="activation='gelu'"):
        Prescribed("gelu", 0.5)
    with pytest.raises(ValueError, match="Split needs"):
        Flow([Separation(build_pointwise(0), activation=functional.gelu)], scheme=Split())
