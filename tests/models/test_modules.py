"""The model classes that assemble operators, flows and bases."""

import math

import pytest
import torch

from flowop.flows import Composition, Flow, Leaky
from flowop.linear import (
    Bias,
    Convolution,
    DenseKernel,
    FactorisedSpectral,
    LowRankKernel,
    Pointwise,
    RadiusKernel,
    Spectral,
)
from flowop.models import BasisModel, DeepONet, Dense, FlowModel, IntegralLayer, IntegralNetwork, PureIntegral, Resize
from flowop.spaces import Basis, Grid, Points
from tests.flows.helpers import build_pointwise
from tests.spaces.helpers import (
    assert_close,
    to_tensor,
    use_seeded_float64,  # noqa: F401
)

BOX = Grid.regular([2, 2])


MODELS = {
    "spectral": lambda: IntegralLayer(Spectral(2, 3, (4, 4))),
    "factorised": lambda: IntegralLayer(FactorisedSpectral(2, 3, (4, 4))),
    "bias": lambda: IntegralLayer(Bias(2, 3, 2)),
    "low-rank": lambda: IntegralLayer(LowRankKernel(2, 3, 2)),
    "dense": lambda: IntegralLayer(DenseKernel(2, 3, 2)),
    "radius": lambda: IntegralLayer(RadiusKernel(2, 3, 2, radius=0.4)),
    "convolution": lambda: IntegralLayer(Convolution(2, 3, 2)),
    "network": lambda: IntegralNetwork(
        Pointwise(2, 4),
        [IntegralLayer(Pointwise(4, 4) + Spectral(4, 4, (2, 2)), torch.tanh), IntegralLayer(LowRankKernel(4, 4, 2))],
        Pointwise(4, 3),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_output_depends_only_on_the_valid_points_of_its_sample(name):
    model, x, y, z = MODELS[name](), torch.rand(3, 20, 2), torch.rand(3, 7, 2), torch.randn(3, 20, 2)
    x[1, 15:] = z[1, 15:] = y[1, 5:] = math.nan
    source, target = Points(x, box=BOX), Points(y, box=BOX)
    expected = model(z[1:2, :15], Points(x[1, :15], box=BOX), Points(y[1, :5], box=BOX))
    assert_close(model(z, source, target)[1, :5], expected)
    assert_close(model(z, source.take(1), target)[1, :5], expected)
    assert_close(model(z, source, target.take(1))[1, :5], expected)
    for spaces in ((source, BOX), (source.take(0), target)):
        with pytest.raises(ValueError, match="values have 1 samples, expected 3"):
            model(z[:1], *spaces)


def test_deeponet_accepts_per_sample_target_points():
    model, sensors = DeepONet.from_sizes(4, 2, [5], 2), Grid.regular([4])
    v, y = torch.randn(3, 4, 1), torch.rand(3, 6, 2)
    assert_close(model(v, sensors, Points(y))[2], model(v[2:], sensors, Points(y[2])))


def test_basis_model_equals_the_flow_of_spatially_constant_functions():
    grid, v = Grid.regular([9], extent=2), torch.randn(3, 9, 1)
    source, target = Basis.cosine(grid, 4), Basis.fourier(grid, 3)
    lift, flow, readout = Pointwise(4, 6), Flow([Composition(Pointwise(6, 6))], steps=3), Pointwise(6, 3)
    latent = flow(lift(source.encode(v)[..., 0])[:, None].expand(3, 9, 6))
    expected = readout(grid.weights() @ latent / 2) @ target.functions
    assert_close(BasisModel(source, FlowModel(lift, flow, readout), target)(v), expected)


def test_deeponet_is_the_product_of_branch_and_trunk():
    model, v, target = DeepONet.from_sizes(10, 2, [4, 6], 2), torch.randn(3, 5, 2), Grid.regular([3, 4])
    terms = model.branch(v[1].flatten()).view(2, 6) * model.trunk(target.coordinates()[2, 1])
    assert_close(model(v, Grid.regular([5]), target)[1, 2, 1], terms.sum(1))


def test_image_readouts_are_linear_maps_to_the_requested_shape():
    z = torch.randn(2, 4, 5, 3)
    assert_close(
        Resize((4, 5), (8, 3))(z),
        torch.nn.functional.interpolate(z.movedim(-1, 1), (8, 3), mode="bilinear").movedim(1, -1),
    )
    readout = Dense((4, 5, 3), (7,))
    assert_close(readout(z), torch.einsum("oxyc,bxyc->bo", readout.linear.weight.view(7, 4, 5, 3), z))


def build_constant_function(value):
    return lambda x, *others: value + 0 * x[..., :1]


def test_integral_layer_maps_onto_the_same_or_other_points():
    rule = Points.gauss_legendre(2, extent=2)
    query_points = to_tensor([[0], [0.5], [1], [2]])
    space = Points(torch.cat([rule.coordinates(), query_points]), torch.cat([rule.weights(), torch.zeros(4)]))
    kernel = DenseKernel(1, 1, function=lambda x, y: x * y)
    layer = IntegralLayer(build_pointwise(2) + kernel + Bias(1, 1, function=build_constant_function(-3)), Leaky(0.5))
    assert_close(layer(space.coordinates()[None], space)[0, 2:], [-3 / 2, -1 / 3, 5 / 3, 19 / 3])
    assert_close(
        IntegralLayer(kernel)(rule.coordinates()[None], rule, Points(query_points, torch.ones(4))), 8 * query_points / 3
    )
    with pytest.raises(ValueError, match="Pointwise cannot map onto other points"):
        layer(rule.coordinates()[None], rule, space)


@pytest.mark.parametrize(("layer_count", "expected"), [(2, [-14, -6, 2]), (3, [-16, -8, 2]), (4, [-18, -10, 2])])
@pytest.mark.parametrize("quadrature", [None, Points.gauss_legendre(3, extent=2)])
def test_pure_integral_class_has_n_minus_two_activations(layer_count, expected, quadrature):
    layers = [
        DenseKernel(1, 1, function=build_constant_function(1)) + Bias(1, 1, function=build_constant_function(-1))
        for _ in range(layer_count)
    ]
    model = PureIntegral(layers, DenseKernel(1, 1, function=build_constant_function(1)), Leaky(0.5), quadrature)
    outputs = model(to_tensor([-1, 0, 1]).view(3, 1, 1).expand(3, 4, 1), Grid.regular([4], extent=2))
    assert_close(outputs, to_tensor(expected)[:, None].expand(3, 4))


def test_pure_integral_class_needs_two_maps_and_is_then_affine():
    with pytest.raises(ValueError, match="N ≥ 2"):
        PureIntegral.from_channels([1, 4, 1])
    model, grid, a = PureIntegral.from_channels([1, 4, 5, 2], target_dim=2), Grid.regular([6]), torch.randn(2, 6, 1)
    target = Grid.regular([3, 4])
    assert_close(model(a.mean(0, keepdim=True), grid, target), model(a, grid, target).mean(0))


def test_layers_may_differ_in_width_activation_and_domain():
    source, target, v = Grid.regular([5, 6]), Grid.regular([7]), torch.randn(2, 5, 6, 1)
    first = Pointwise(3, 4) + LowRankKernel(3, 4, 2) + Bias(3, 4, 2)
    last = DenseKernel(4, 5, 2, target_dim=1) + Bias(4, 5, 1)
    lift, projection = Pointwise(1, 3), Pointwise(5, 2)
    model = IntegralNetwork(lift, [IntegralLayer(first, torch.tanh), IntegralLayer(last, torch.relu)], projection)
    assert_close(
        model(v, source, target), projection(last.between(source, target)(first(lift(v), source).tanh()).relu())
    )
