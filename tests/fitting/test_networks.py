"""What the networks learn under the default plans."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

import flowop
from flowop.models.registry import MODEL_SPECS
from flowop.problems import antiderivative, generate

SMALL = {"width": 16, "depth": 2, "quiet": True}


def compute_error(prediction, truth):
    axes = tuple(range(1, truth.ndim))
    return np.mean(np.sqrt(np.square(prediction - truth).sum(axes) / np.square(truth).sum(axes)))


@pytest.fixture(scope="module")
def new_pairs():
    return generate("antiderivative", 30, resolution=33, seed=9)


@pytest.fixture(scope="module")
def quadratic_problem():
    """Training, test and finer test pairs of v → ∫v², and the test error of the best affine map."""
    sizes = (300, 24, 0), (40, 24, 1), (40, 47, 1)
    inputs = [generate("antiderivative", count, resolution=size, seed=seed)[0] for count, size, seed in sizes]
    (x, y), (test_x, test_y), _fine = pairs = [(v, antiderivative.solve(v**2)) for v in inputs]
    matrix = np.linalg.lstsq(np.c_[x, np.ones(len(x))], y, rcond=1e-3)[0]
    return *pairs, compute_error(np.c_[test_x, np.ones(len(test_x))] @ matrix, test_y)


@pytest.mark.parametrize("name", [name for name, spec in MODEL_SPECS.items() if not spec.is_affine])
def test_every_model_beats_the_best_affine_map_at_two_resolutions(quadratic_problem, name):
    training, (x, y), (fine_x, fine_y), affine_error = quadratic_problem
    options = {
        "basis": {"epochs": 25, "width": 48},
        "deeponet": {"epochs": 40, "width": 48},
        "pure-integral": {"epochs": 10, "depth": 3},
        "driven": {"epochs": 14, "width": 32},
    }
    model = flowop.fit(*training, model=name, **SMALL | {"epochs": 8} | options.get(name, {}))
    assert compute_error(model.predict(x), y) < affine_error / 4
    assert compute_error(model.predict(fine_x), fine_y) < affine_error / 3


@pytest.mark.parametrize("shape", [(21, 12), (7, 9, 8)])
def test_odd_non_square_grids_with_several_channels_are_learned(shape):
    noise = np.random.default_rng(0).normal(size=(60, *shape, 2))
    x = gaussian_filter(noise, (0, *[2] * len(shape), 0), mode="wrap")
    y = np.stack([np.roll(x[..., 0], 2, 1), x[..., 0] - x[..., 1], np.roll(x[..., 1], -1, 2)], -1)
    model = flowop.fit(x[:50], y[:50], model="flow", epochs=12, width=12, depth=1, quiet=True)
    assert all(axis.periodic for axis in model.architecture.source.axes)
    assert compute_error(model.predict(x[50:]), y[50:]) < 0.15


def test_transported_fine_detail_gets_the_modes_that_it_needs():
    x = gaussian_filter(np.random.default_rng(0).normal(size=(220, 128)), (0, 2), mode="wrap")
    y = np.roll(x, 40, 1)
    model = flowop.fit(x[:200], y[:200], model="flow", epochs=16, width=8, depth=1, quiet=True)
    assert model.architecture.modes[0] > 24
    assert compute_error(model.predict(x[200:]), y[200:]) < 0.03


def test_training_on_coarser_grids_first_ends_accurate_on_the_fine_one():
    x, y = generate("burgers", 120, resolution=256, solve_resolution=256)
    model = flowop.fit(x[:100], y[:100], model="flow", epochs=16, **SMALL)
    assert compute_error(model.predict(x[100:]), y[100:]) < 0.05


@pytest.mark.parametrize("name", ["auto", "flow", "integral-kernel", "pure-integral", "deeponet"])
def test_outputs_may_lie_on_another_domain(antiderivative_pairs, name):
    x, y = antiderivative_pairs
    surface = y[:, 8::4, None] * np.linspace(1, 2, 5)
    model = flowop.fit(x[:100], surface[:100], model=name, epochs=12, **SMALL)
    assert model.evaluate(x[100:], surface[100:])["relative_to_variation"] < 0.25


@pytest.mark.parametrize("name", ["auto", "flow", "basis", "deeponet"])
def test_parameter_vectors_map_to_functions_and_vectors(name):
    parameters = np.random.default_rng(0).uniform(size=(140, 6))
    curves = parameters[:, :1] * np.sin(np.linspace(0, 3, 16) + parameters[:, 1:2])
    for y in (curves,) if name == "deeponet" else (curves, curves[:, 4]):
        options = {"auto": {"epochs": 2}, "deeponet": {"epochs": 25}}.get(name, {"epochs": 12, "depth": 1})
        model = flowop.fit(parameters[:120], y[:120], model=name, **options, quiet=True)
        assert model.predict(parameters[120:]).shape == y[120:].shape
        assert model.evaluate(parameters[120:], y[120:])["relative_to_variation"] < 0.1
    with pytest.raises(ValueError, match="6 channels"):
        model.predict(np.ones((3, 7)))


@pytest.mark.parametrize(
    "options",
    [
        {"model": "basis", "basis": "fourier"},
        {"model": "basis", "inner_product": "H1"},
        {"model": "basis", "basis": "cosine", "gram": np.diag(np.arange(1.0, 34))},
        {"model": "integral-kernel", "kernel": "dense", "width": 8, "depth": 2, "epochs": 8},
        {"model": "integral-kernel", "kernel": "radius", "radius": 1.0, "width": 8, "depth": 2, "epochs": 8},
        {"model": "separation", "slope": -2.0, "depth": 2},
        {"model": "flow", "precision": "bfloat16", "width": 8},
    ],
)
def test_model_specific_options_train(antiderivative_pairs, new_pairs, options):
    defaults = {"epochs": 25 if options["model"] == "basis" else 12, "depth": 1, "folds": 1, "quiet": True}
    model = flowop.fit(*antiderivative_pairs, **defaults | options)
    assert model.evaluate(*new_pairs)["relative_to_variation"] < 0.4


def test_basis_ranks_follow_the_tolerance(antiderivative_pairs):
    loose, tight = (
        flowop.fit(*antiderivative_pairs, model="basis", tolerance=t, epochs=1, **SMALL) for t in (0.1, 1e-4)
    )
    assert loose.architecture.config.input_rank < tight.architecture.config.input_rank
    assert 1e-3 < loose.metrics["truncation_error"]["inputs"] <= 0.1
    assert max(tight.metrics["truncation_error"].values()) <= 1e-4


@pytest.mark.parametrize("name", ["flow", "composition", "separation", "basis"])
def test_a_continuous_model_is_accurate_at_any_step_count(antiderivative_pairs, new_pairs, name):
    model = flowop.fit(*antiderivative_pairs, model=name, continuous=True, epochs=14, depth=1, quiet=True)
    x, y = new_pairs
    default_error = compute_error(model.predict(x), y)
    assert default_error < 0.2
    assert not np.array_equal(model.predict(x), model.predict(x, steps=64))
    assert all(compute_error(model.predict(x, steps=steps), y) < 1.25 * default_error for steps in (4, 7, 64))


def test_amplitudes_over_decades_are_learned_equally_well():
    shapes = generate("antiderivative", 200, resolution=24)[0]
    amplitudes = 10 ** np.random.default_rng(0).uniform(-1, 1, (200, 1))
    x, y = amplitudes * shapes, amplitudes * (shapes + 0.3 * shapes**3 / np.square(shapes).mean(1, keepdims=True))
    model = flowop.fit(x[:150], y[:150], model="flow", epochs=15, folds=1, **SMALL)
    smallest = 150 + np.argsort(amplitudes[150:, 0])[:10]
    assert model.architecture.amplitude_channels == (0,)
    assert model.evaluate(x[smallest], y[smallest])["relative_l2"] < 0.15


@pytest.mark.parametrize("periodic", [False, True])
def test_a_driven_model_learns_a_response_with_memory(periodic):
    phases = 2 * np.pi * np.outer(np.arange(1, 4), np.arange(32) / 32)
    x = np.random.default_rng(0).normal(size=(120, 6)) @ np.r_[np.sin(phases), np.cos(phases)]
    y = lfilter([1], [1, -0.7], np.tile(np.tanh(x), 1 + 2 * periodic))[:, -32:]
    model = flowop.fit(x[:100], y[:100], model="driven", epochs=25, **SMALL)
    assert model.architecture.source.axes[0].periodic == periodic
    assert model.evaluate(x[100:], y[100:])["relative_l2"] < 0.1
