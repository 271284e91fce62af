"""Accuracy and convergence orders of the time schemes."""

import math

import numpy as np
import pytest
import torch

from flowop.flows import RK4, Composition, Euler, Flow, Gated, Midpoint, Separation, Split, Strang
from flowop.linear import Pointwise, Spectral, Stencil
from flowop.spaces import Grid
from tests.flows.helpers import ROTATION, build_composition, build_pointwise, build_separation, solve_exactly
from tests.spaces.helpers import assert_close, to_tensor


@pytest.mark.parametrize(
    ("strength", "slope", "expected"),
    [(1, 0.5, [-2, 4]), (1, 0, [-1, 4]), (1, -0.5, [-0.5, 4]), (-1, 0.5, [-0.5, 0.25])],
)
def test_nonlinear_substep_is_exact(strength, slope, expected):
    assert_close(
        Flow([build_separation(0, alpha=strength * math.log(4), slope=slope)], [1], Strang())(to_tensor([[-1], [1]])),
        expected,
    )


def test_affine_substep_is_exact_for_a_singular_matrix():
    flow = Flow([build_separation([[0, 1], [0, 0]], [0, 1], alpha=0)], [2], Strang())
    assert_close(flow(to_tensor([[0, 0], [1, 0], [0, 1]])), [[2, 2], [3, 2], [4, 3]])


@pytest.mark.parametrize("gain", [1, -30])
def test_affine_substep_is_exact_for_any_operator(gain):
    weight, bias, z = gain * (torch.eye(3) + 0.3 * torch.randn(3, 3)), torch.randn(3), torch.randn(2, 5, 3)
    flows = [
        Flow([Separation(operator, alpha=0.7)], [1], Strang())
        for operator in (Stencil.from_weights(weight[..., None], bias), build_pointwise(weight.numpy(), bias.numpy()))
    ]
    assert_close(flows[0](z), flows[1](z), 1e-11)


def test_one_strang_step():
    e = math.e
    assert_close(Flow([build_separation(0, 1)], [1], Strang())(to_tensor([[1], [-1]])), [e + e**0.5, e**0.25 - e**0.5])
    h = math.pi / 2
    assert_close(
        Flow([build_separation(ROTATION, alpha=2 * math.log(4) / h)], [h], Strang())(to_tensor([1, 0])), [0, -8]
    )


def estimate_order(errors, step_counts):
    return -np.polyfit(np.log(step_counts), np.log(errors), 1)[0]


def compute_rms(values):
    return values.square().mean().sqrt().item()


@pytest.mark.parametrize(
    ("scheme", "smooth_order", "kink_order", "gradient_order", "finest_error"),
    [
        (Euler(), 0.94, 0.98, 0.97, None),
        (Split(), 1.07, 1.02, 1.02, 1.48e-2),
        (Strang(), 2.00, 1.99, 0.99, 1.24e-6),
        (Midpoint(), 1.96, 1.98, 0.99, None),
        (RK4(), 3.96, 2.02, 0.99, 4.71e-7),
    ],
    ids=str,
)
def test_measured_orders_with_and_without_the_kink(scheme, smooth_order, kink_order, gradient_order, finest_error):
    flow = Flow([build_separation(0, 1)], [2], scheme, 16)
    z, step_counts = torch.linspace(0.1, 1, 401)[:, None], [16, 32, 64, 128]
    order = estimate_order(
        [compute_rms(flow(z, steps=n) - ((z + 1) * math.e**2 - 1)) for n in step_counts], step_counts
    )
    assert order == pytest.approx(smooth_order, abs=0.1)
    assert round(order) == scheme.order

    z, step_counts = torch.linspace(-1, -0.1, 401)[:, None].requires_grad_(), [32, 64, 128, 256, 512]
    outputs = [flow(z, steps=n) for n in step_counts]
    errors = [compute_rms(output - (math.e**2 * (1 + z / 2) ** 2 - 1)) for output in outputs]
    gradient_errors = [
        compute_rms(torch.autograd.grad(output.sum(), z)[0] - math.e**2 * (1 + z / 2)) for output in outputs
    ]
    assert estimate_order(errors, step_counts) == pytest.approx(kink_order, abs=0.1)
    assert estimate_order(gradient_errors, step_counts) == pytest.approx(gradient_order, abs=0.1)
    assert finest_error is None or errors[-1] == pytest.approx(finest_error, rel=0.01)


@pytest.mark.parametrize("j", range(6))
def test_rk4_is_exactly_second_order_across_a_kink(j):
    flow = Flow([build_composition([[0, 0], [1, 0]], [1, 0])], [1], RK4(), 2**j)
    assert_close(flow(to_tensor([-0.2, 0]))[1], 0.31 + (-1) ** j / (150 * 4**j))


@pytest.mark.parametrize("scheme", [Euler(), Split(), Strang(), Midpoint()], ids=str)
def test_step_doubling_estimates_the_true_error(scheme):
    flow, z = Flow([Separation(Pointwise(3, 3), 0.5, 1.0)], [1], scheme, 16), torch.randn(30, 3)
    error = flow(z) - solve_exactly(flow, z)
    assert (flow.error_estimate(z) - error).norm() < 0.2 * error.norm()


def test_refinement_preserves_the_output_and_unties_the_parameters():
    flow, z = Flow([Separation(Pointwise(3, 3), 0.5, 1.0) for _ in range(2)], [0.3, 0.9], Split(), 4), torch.randn(5, 3)
    refined = flow.refined(2)
    assert_close(refined(z), flow(z))
    assert len(list(refined.parameters())) == 2 * len(list(flow.parameters()))
    assert_close(flow.refined(8)(z), flow(z, steps=8))


@pytest.mark.parametrize(
    ("h", "step_counts", "value"),
    [(1 / 2, [1, 1], 1), (1 / 4, [1, 3], math.exp(-1 / 2)), (1 / 8, [3, 5], math.exp(-1 / 4))],
)
def test_time_correction_rounds_to_the_nearest_step(h, step_counts, value):
    flow = Flow([build_separation(1, alpha=0), build_separation(-1, alpha=0)], [1 / 3, 2 / 3], Strang())
    assert_close(flow(to_tensor([1])), [math.exp(-1 / 3)])
    corrected = flow.with_uniform_step(h).flow
    assert corrected.steps == step_counts
    assert_close(corrected(to_tensor([1])), [value])


def test_time_correction_reports_the_new_duration_and_removed_segments():
    assert Flow([build_composition(1)] * 3, [0.35, 0.35, 0.3]).with_uniform_step(0.25).flow.duration == 0.75
    corrected, removed_indices = Flow([build_composition(1)] * 2, [0.1, 0.9]).with_uniform_step(0.25)
    assert (corrected.steps, removed_indices) == ([4], (0,))


@pytest.mark.parametrize("steps", [4, 64])
@pytest.mark.parametrize(("field", "scheme"), [(Composition, Euler()), (Separation, Split()), (Gated, RK4())])
def test_checkpointing_gives_the_same_gradients(field, scheme, steps):
    grid, z = Grid.regular([9]), torch.randn(2, 9, 3)
    flow = Flow([field(Pointwise(3, 3) + Spectral(3, 3, [4]))], [1], scheme, steps)
    flow.fields[0].operator.terms[0].weight.data *= 1 if field is Gated else 10
    expected = torch.autograd.grad(flow(z, grid).square().sum(), list(flow.parameters()))
    flow.checkpoint = True
    for gradient, reference in zip(
        torch.autograd.grad(flow(z, grid).square().sum(), list(flow.parameters())), expected, strict=True
    ):
        assert_close(gradient, reference)
