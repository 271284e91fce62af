"""Conversion between flows and finite-depth networks."""

import pytest
import torch
from torch import nn

from flowop.flows import (
    RK4,
    Composition,
    Euler,
    Flow,
    Gated,
    Separation,
    Split,
    Strang,
    from_resnet,
    with_single_slope,
)
from flowop.linear import Convolution, Pointwise, Spectral, Stencil
from flowop.spaces import Grid
from tests.flows.helpers import build_composition, build_pointwise, build_separation
from tests.spaces.helpers import assert_close, to_tensor

OPERATORS = {
    "dense": lambda: Pointwise(3, 3),
    "zero-padded": lambda: Stencil(3, 3),
    "circular": lambda: Stencil(3, 3, radius=2, padding="circular"),
}
GRID = Grid.regular([6, 7])


def sample_state():
    return torch.randn(2, 6, 7, 3)


def get_leaf_types(network):
    return {type(module) for module in network.modules() if not list(module.children())}


def test_plain_export_merges_affine_steps_and_preserves_the_last_one():
    fields = [build_separation(2, 2, alpha=0), build_separation(-1, -2, alpha=1), build_separation(2, 2, alpha=0)]
    network, z = Flow(fields, [0.5] * 3, Split()).to_network(), to_tensor([[-2], [0], [1]])
    first, activation, last = network
    assert_close([first.weight.item(), first.bias.item(), activation.negative_slope], [2, -1, 2 / 3])
    assert_close([last.weight.item(), last.bias.item()], [2, 1])
    assert_close(network(z), [-17 / 3, -1 / 3, 3])
    assert_close(with_single_slope(network)(z), [-17 / 3, -1 / 3, 3])


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("slope", [-2, 0, 0.5, 3])
def test_resnet_export_equals_euler_and_round_trips(operator, slope):
    flow, z = (
        Flow([Composition(OPERATORS[operator](), slope) for _ in range(2)], [0.4, 0.9], Euler(), 2),
        sample_state(),
    )
    network = flow.to_network()
    assert get_leaf_types(network) <= {nn.Linear, nn.Conv2d, nn.LeakyReLU}
    assert_close(network(z), flow(z))
    assert_close(from_resnet(network, duration=3)(z), flow(z))


def test_step_size_stays_outside_non_homogeneous_activations():
    assert_close(
        Flow([Composition(build_pointwise(2), activation=torch.tanh)], [0.5]).to_network()(to_tensor([1])),
        [1.482014],
        1e-6,
    )


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("slope", [-2, 0, 0.5, 3])
def test_plain_export_equals_the_split_for_mixed_alphas(operator, slope):
    fields = [Separation(OPERATORS[operator](), slope, alpha) for alpha in (0, 0.7, -1.1, 0, 0)]
    flow, z = Flow(fields, [0.5, 0.3, 0.4, 0.2, 0.6], Split(), 2), sample_state()
    assert get_leaf_types(flow.to_network()) <= {nn.Linear, nn.Conv2d, nn.LeakyReLU}
    assert_close(flow.to_network()(z), flow(z))


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("alphas", [(0, 1, 1, 0, 0), (1, 0, 1), (0, 0)])
def test_single_slope_form_has_one_slope_and_a_linear_readout(operator, alphas):
    flow = Flow([Separation(OPERATORS[operator](), -0.5, alpha) for alpha in alphas], [0.5] * len(alphas), Split())
    readout, z = torch.randn(2, 3), sample_state()
    network = with_single_slope(flow.to_network(), readout)
    assert_close(network(z), flow(z) @ readout.T)
    assert len({layer.negative_slope for layer in list(network)[1::2]}) == 1
    assert network[-1].bias is None


def test_single_slope_form_needs_a_uniform_step():
    flow = Flow([build_separation(1), build_separation(2)], [0.3, 0.6], Split())
    with pytest.raises(ValueError, match="with_uniform_step"):
        with_single_slope(flow.to_network())
    uniform = flow.with_uniform_step(0.3).flow
    assert_close(with_single_slope(uniform.to_network())(to_tensor([[-1], [1]])), uniform(to_tensor([[-1], [1]])))


def test_strang_exports_as_a_plain_network():
    flow, z = (
        Flow([Separation(Pointwise(3, 3), -0.5, alpha) for alpha in (0.7, 0, -2)], None, Strang(), 2),
        sample_state(),
    )
    assert_close(flow.to_network()(z), flow(z))


@pytest.mark.parametrize(("field", "scheme"), [(Composition, Euler()), (Gated, Euler()), (Separation, Split())])
def test_other_operators_export_on_their_space(field, scheme):
    flow, z = Flow([field(Pointwise(3, 3) + Spectral(3, 3, (4, 4)))], [1], scheme, 2), sample_state()
    network, expected = flow.to_network(GRID), flow(z, GRID)
    for parameter in flow.parameters():
        parameter.data.zero_()
    assert_close(network(z), expected)


def test_export_keeps_the_identity_outside_an_integral_convolution():
    kernel = Convolution(1, 1, function=lambda s: 2 + 0 * s)
    flow = Flow([Separation(kernel, alpha=0)], [0.5], Split())
    assert_close(flow.to_network(Grid.regular([2], nodes="centres"))(to_tensor([[[1], [3]]])), [3, 5])


def test_export_does_not_merge_zero_padded_convolutions():
    flow = Flow([Separation(Stencil.from_weights(to_tensor([[[1, 0, 1]]])), alpha=0)], [2], Split(), 2)
    assert_close(flow.to_network()(torch.ones(1, 4, 1)), [5, 8, 8, 5])


def test_export_rejects_multi_stage_schemes():
    with pytest.raises(ValueError, match="scheme=RK4"):
        Flow([build_composition(1)], scheme=RK4()).to_network()


class ResidualBlock(nn.Module):
    def __init__(self, skip=1):
        super().__init__()
        self.convolution, self.relu, self.skip = nn.Conv2d(3, 3, 3, padding=1), nn.ReLU(), skip

    def forward(self, z):
        return self.skip * z + self.relu(self.convolution(z))


def test_user_defined_resnet_converts_to_a_flow():
    network, z = nn.Sequential(ResidualBlock(), ResidualBlock()), sample_state()
    assert_close(from_resnet(network)(z), network(z.movedim(-1, 1)).movedim(1, -1))
    with pytest.raises(ValueError, match=r"blocks\[1\] does not compute"):
        from_resnet(nn.Sequential(ResidualBlock(), ResidualBlock(skip=0)))
