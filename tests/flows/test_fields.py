"""The vector fields, single steps, and the constraint on α."""

import math

import pytest
import torch

from flowop.flows import RK4, Composition, Euler, Flow, Gated, Leaky, Separation, Split, Strang, gating, slope_for
from flowop.linear import Pointwise
from tests.flows.helpers import ROTATION, build_composition, build_pointwise, build_separation
from tests.spaces.helpers import assert_close, to_tensor


def test_fields_follow_their_definitions():
    assert_close(build_composition(ROTATION, [1, -1])(to_tensor([1, -2])), [-0.5, -1])
    assert_close(build_separation(ROTATION, [1, -1])(to_tensor([1, -2])), [0, -3])


def test_small_steps_converge_to_the_exact_flows():
    flow = Flow([build_composition(2, 1)], [1], RK4(), 600)
    assert_close(flow(to_tensor([[0], [-1]])), [(math.e**2 - 1) / 2, -(math.e + 1) / 2], 1e-9)
    assert_close(
        Flow([build_separation(ROTATION, alpha=0)], [math.pi / 2], RK4(), 400)(to_tensor([1, 0])), [0, -1], 1e-9
    )


def test_segments_are_applied_in_order():
    drift, growth = build_separation(0, 1, alpha=0), build_separation(1, alpha=0)
    assert_close(Flow([drift, growth], [1, math.log(2)], RK4(), 200)(to_tensor([0])), [2], 1e-9)
    assert_close(Flow([growth, drift], [math.log(2), 1], RK4(), 200)(to_tensor([0])), [1], 1e-9)


@pytest.mark.parametrize("slope", [0, -1.5])
def test_composition_never_decreases_for_non_positive_slopes(slope):
    z = torch.randn(50, 4)
    assert (Flow([Composition(Pointwise(4, 4), slope)], steps=5)(z) >= z).all()


@pytest.mark.parametrize(("slope", "expected"), [(2, [-2, 1]), (-1, [1, 1])])
def test_leaky_value_and_gradient_for_any_slope(slope, expected):
    z = to_tensor([-1, 1]).requires_grad_()
    assert_close(Leaky(slope)(z), expected)
    assert_close(torch.autograd.grad(Leaky(slope)(z).sum(), z)[0], [slope, 1])


def test_relu_flow_has_nonzero_gradients_at_initialization():
    flow = Flow([Composition(Pointwise(4, 4), slope=0)])
    flow(torch.randn(20, 4)).sum().backward()
    assert all(p.grad.abs().min() > 0 for p in flow.parameters())


@pytest.mark.parametrize(
    ("h", "alpha", "slope", "expected"),
    [
        (1 / 2, 1, 1 / 2, [-4 / 3, 0, 2]),
        (1 / 4, 2, 1 / 2, [-4 / 3, 0, 2]),
        (1 / 2, 1, 0, [-1, 0, 2]),
        (1 / 4, 1, 2, [-2, 0, 4 / 3]),
        (1 / 2, 1, -1, [-2 / 3, 0, 2]),
        (1 / 2, -2, 1 / 2, [-2 / 3, 0, 1 / 2]),
        (1 / 4, -2, -1, [-2, 0, 2 / 3]),
    ],
)
def test_split_solves_its_implicit_equation(h, alpha, slope, expected):
    assert_close(
        Flow([build_separation(0, alpha=alpha, slope=slope)], [h], Split())(to_tensor([[-1], [0], [1]])), expected
    )


@pytest.mark.parametrize(
    ("h", "alpha", "slope"), [(0.5, 1, 2), (1, 1, 0.5), (0.5, 1, 3), (0.5, -2, -2), (1.5, 1, 0.5), (3, 1, 0.5)]
)
def test_split_rejects_a_step_without_a_solution(h, alpha, slope):
    with pytest.raises(ValueError, match="increase steps"):
        Flow([build_separation(0, alpha=alpha, slope=slope)], [h], Split())


def test_split_rejects_too_few_steps_at_call_time():
    with pytest.raises(ValueError, match="increase steps"):
        Flow([build_separation(0)], [1], Split(), steps=4)(to_tensor([1]), steps=1)


def test_one_step_of_each_structure():
    assert_close(Flow([build_composition(ROTATION, [1, -1])], [0.5], Euler())(to_tensor([1, -2])), [0.75, -2.5])
    assert_close(Flow([build_separation(ROTATION, [1, -1])], [0.5], Split())(to_tensor([1, -2])), [1, -4])


@pytest.mark.parametrize("steps", [2, 4, 1000])
def test_split_and_euler_approach_e_from_opposite_sides(steps):
    split, euler = (Flow([build_separation(0)], [1], scheme, steps)(to_tensor([1])) for scheme in (Split(), Euler()))
    assert_close(split, [(1 - 1 / steps) ** -steps])
    assert_close(euler, [(1 + 1 / steps) ** steps])


def test_slope_for_gives_the_plain_network_a_chosen_slope():
    assert slope_for(0.1, 0.5) == pytest.approx(-8)
    assert Flow([build_separation(0, slope=-8)], [0.5], Split()).to_network()[1].negative_slope == pytest.approx(0.1)
    with pytest.raises(ValueError, match="network_slope=0"):
        slope_for(0, 0.5)


def test_step_takes_all_parameters_from_one_segment():
    assert_close(
        Flow([build_separation(0, 1, alpha=0), build_separation(0, 3, alpha=1)], [0.5, 0.5], Split())(to_tensor([0])),
        [4],
    )


@pytest.mark.parametrize("slope", [-3, 0, 0.5, 2])
@pytest.mark.parametrize("free_alpha", [-1e9, -3, 3, 1e9])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_alpha_stays_in_the_valid_range_for_any_free_alpha(slope, free_alpha, dtype):
    field = build_separation(0, alpha=0.3, slope=slope)
    flow = Flow([field], [0.5], Split()).to(dtype)
    field.free_alpha.data.fill_(free_alpha)
    assert 0.5 * max(field.alpha, field.alpha * slope) < 1
    assert flow(to_tensor([[-1], [1]]).to(dtype)).flatten().sign().tolist() == [-1, 1]


def test_alpha_is_trainable():
    field = build_separation(0, alpha=0.1)
    flow, optimizer = Flow([field], [0.5], Split()), torch.optim.Adam([field.free_alpha], 0.05)
    for _ in range(400):
        optimizer.zero_grad()
        (flow(to_tensor([1])) - 4).square().backward()
        optimizer.step()
    assert_close(field.alpha, 1.5, 1e-3)


def test_gated_field_follows_its_formula():
    field, z = Gated(Pointwise(3, 3)), torch.randn(5, 3)
    affine = z @ field.operator.weight.T + field.operator.bias
    gelu = affine * (1 + torch.erf(affine / 2**0.5)) / 2
    assert_close(field(z), (gelu * (z @ field.gate.weight.T + field.gate.bias)) @ field.mix.weight.T)


def test_lean_gate_has_the_same_gradients_and_saves_two_states():
    field, z = Gated(Pointwise(3, 3)), torch.randn(2, 50, 3, requires_grad=True)
    gradients, saved_state_counts = [], []
    for field.lean in (False, True):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda v, saved=saved: saved.append(v) or v, lambda v: v):
            velocity = field(z)
        gradients.append(torch.autograd.grad(velocity.sin().sum(), [z, *field.parameters()]))
        saved_state_counts.append(len({v.data_ptr() for v in saved if v.numel() == z.numel()}))
    for expected, actual in zip(*gradients, strict=True):
        assert_close(actual, expected)
    assert saved_state_counts == [5, 2]


@pytest.mark.parametrize("bounded", [False, True])
def test_tiled_gate_matches_the_untiled_output_and_gradients(bounded, monkeypatch):
    field, z = Gated(Pointwise(3, 3), bounded=bounded), torch.randn(2, 50, 3, requires_grad=True)
    untiled_output = field(z)
    monkeypatch.setattr(gating, "MIN_TILED_VALUES", 0)
    monkeypatch.setattr(gating, "TILE_VALUES", 21)
    with torch.no_grad():
        assert_close(field(z), untiled_output)
    field.lean = True
    gradients = (
        torch.autograd.grad(output.sin().sum(), [z, *field.parameters()]) for output in (field(z), untiled_output)
    )
    for actual, expected in zip(*gradients, strict=True):
        assert_close(actual, expected)


def test_bounded_gate_grows_linearly():
    field, z = Gated(Pointwise(3, 3), bounded=True), torch.randn(5, 3)
    assert_close(field(1e12 * z) / 1e12, field(1e9 * z) / 1e9, 1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Composition(Pointwise(2, 3)), "maps 2 to 3 channels"),
        (lambda: Composition(build_pointwise(1), 0.5, activation=torch.tanh), "at most one"),
        (lambda: Flow([]), "at least one field"),
        (lambda: Flow([build_composition(1)], [-1]), "durations="),
        (lambda: Flow([build_composition(1)], [1, 1]), "durations="),
        (lambda: Flow([build_composition(1)], steps=0), "positive integer"),
        (lambda: Flow([build_composition(1)], steps=1.5), "positive integer"),
        (lambda: Flow([build_composition(1)], scheme=Split()), "needs a Separation"),
        (lambda: Flow([Separation(build_pointwise(1), activation=torch.tanh)], scheme=Strang()), "leaky ReLU"),
        (lambda: build_pointwise(ROTATION, [1]), "bias has shape"),
    ],
)
def test_invalid_constructor_arguments_are_rejected(build, message):
    with pytest.raises(ValueError, match=message):
        build()
