import numpy as np
import pytest
import torch

import flowop
from flowop.fitting.preparation.statistics import fit_normalizer
from flowop.fitting.symmetry.components import ChannelAction
from flowop.io.arguments import read_pairs
from flowop.spaces import Grid
from flowop.spaces.symmetries import GridSymmetry, generate_group, parse_symmetries

SMALL = {"width": 12, "depth": 2, "quiet": True}


def generate_fields(sample_count, seed=0, size=8):
    """Return stationary, isotropic periodic functions φ, and ∇φ."""
    k = np.stack(np.meshgrid(*[np.fft.fftfreq(size, 1 / size)] * 2, indexing="ij"), -1)
    modes = np.fft.fft2(np.random.default_rng(seed).normal(size=(sample_count, size, size))) * (abs(k).max(-1) <= 1)
    return np.fft.ifft2(modes).real, np.fft.ifft2(1j * k * modes[..., None], axes=(1, 2)).real


@pytest.mark.parametrize("nodes", ["ends", "centres", "periodic"])
def test_symmetries_act_on_scalars_vectors_and_vorticity_as_the_formulas_say(nodes):
    grid, weights = Grid.regular([8] * 2, periodic=True, nodes=nodes), np.random.default_rng(0).normal(size=(5, 1, 1))
    x = grid.coordinates().numpy()

    def evaluate_fields(points, matrix):
        a, b = np.moveaxis(2 * np.pi * points, -1, 0)
        velocity = np.stack([1e4 + weights * np.sin(a + 2 * b), 30 * np.cos(a) + 0.01 * weights**2 * np.sin(b)], -1)
        scalar = (5 + weights * np.cos(a - b + 1))[..., None]
        return {"p": scalar, "v": velocity @ matrix.T, "w": scalar**2 * np.linalg.det(matrix)}

    fields = evaluate_fields(x, np.eye(2))
    normalizer = fit_normalizer(read_pairs(fields["p"], fields).get_variables("output"), grid, np.arange(5))
    action = ChannelAction.from_names(normalizer, ["v"], ["w"])
    values = normalizer.normalize(torch.from_numpy(np.concatenate(list(fields.values()), -1)), torch.float64)
    shifts = np.array([3, 0]) / grid.axes[0].cell_count
    for matrix in generate_group([symmetry.matrix for symmetry in parse_symmetries(["square"], grid).values()], 2):
        expected = np.concatenate(list(evaluate_fields((x - 0.5) @ matrix + 0.5 - shifts, matrix).values()), -1)
        transformed = normalizer.denormalize(action.apply(values, GridSymmetry(matrix, shifts), grid))
        np.testing.assert_allclose(transformed, expected, atol=1e-8)


def test_a_symmetry_lowers_the_error_from_few_samples():
    (x, gradient), (test_x, test_gradient) = generate_fields(4), generate_fields(20, seed=1)
    errors = []
    for declared in ({}, {"symmetry": ["square", "shift"], "vectors": "y"}):
        model = flowop.fit(
            x, gradient * x[..., None], model="flow", epochs=100, batch=4, periodic="all", **declared, **SMALL
        )
        errors.append(model.evaluate(test_x, test_gradient * test_x[..., None])["relative_l2"])
    assert errors[1] < 0.7 * errors[0]


@pytest.mark.parametrize(
    ("compute_outputs", "wrong", "right"),
    [
        (lambda x, g: {"v": g}, {"symmetry": "swap", "vectors": "none"}, {"symmetry": "swap"}),
        (lambda x, g: {"a": g[..., 0], "b": g[..., 1]}, {"symmetry": "flip"}, {"symmetry": "flip", "vectors": "a,b"}),
        (lambda x, g: {"v": g[..., ::-1] * [1, -1]}, {"symmetry": "flip"}, {"symmetry": "flip", "odd": "v"}),
        (lambda x, g: {"u": np.roll(x, 2, 1)}, {"symmetry": "flip-x"}, {"symmetry": "flip-y"}),
        (lambda x, g: {"u": x + np.cos(np.arange(8) * np.pi / 4)}, {"symmetry": "shift-y"}, {"symmetry": "shift-x"}),
    ],
)
def test_a_symmetry_that_the_data_contradicts_is_rejected(compute_outputs, wrong, right):
    x, gradient = generate_fields(200)
    options = SMALL | {"epochs": 40, "depth": 1, "periodic": "all"}

    def stop_after_the_check(record):
        if record["epoch"] > 3.5:
            raise StopIteration

    with pytest.raises(ValueError, match="symmetry: the data contradicts"):
        flowop.fit(x, compute_outputs(x, gradient), **wrong, **options)
    with pytest.raises(StopIteration):
        flowop.fit(x, compute_outputs(x, gradient), **right, **options, callback=stop_after_the_check)


def test_a_symmetry_teaches_inputs_that_the_data_lacks():
    nodes = np.linspace(0, 1, 24)
    x = np.exp(-80 * (nodes - np.random.default_rng(0).uniform(0.1, 0.3, (60, 1))) ** 2)
    y = x @ np.exp(-30 * np.subtract.outer(nodes, nodes) ** 2)
    with pytest.warns(flowop.FlowopWarning, match="the data cannot confirm it"):
        model = flowop.fit(x, y, symmetry="flip", epochs=15, nodes=["ends"], periodic="none", **SMALL)
    assert model.evaluate(x[:, ::-1], y[:, ::-1])["relative_l2"] < 0.05


def test_trajectories_take_a_symmetry_with_their_parameters():
    rng, x = np.random.default_rng(0), np.arange(16) * np.pi / 8
    speed, times = rng.uniform(0.5, 1, 60), np.linspace(0, 1, 4)
    u = np.sin(x - (speed[:, None] * times + rng.uniform(0, 7, (60, 1)))[..., None])
    options = SMALL | {"symmetry": "flip,shift", "vectors": "parameters", "epochs": 12, "batch": 16}
    dynamics = flowop.fit_trajectories(u, times=times, parameters=speed, **options)
    assert dynamics.evaluate(u[:, ::-1], parameters=-speed)["relative_l2"] < 0.12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"symmetry": "rotate"}, "'rotate'.* one of"),
        ({"symmetry": "shift"}, "shift-x.* periodic"),
        ({"symmetry": "square", "extent": [1, 2]}, "swap-xy.* identical axes"),
        ({"symmetry": "flip", "vectors": "y"}, "y needs one channel for each of 2 axes"),
        ({"symmetry": "flip", "odd": "w"}, "'w' names no arrays"),
        ({"symmetry": "flip", "model": "ridge"}, "the bases of ridge"),
        ({"odd": "y"}, "give symmetry too"),
    ],
)
def test_an_impossible_symmetry_is_rejected(darcy_pairs, options, message):
    with pytest.raises(ValueError, match=message):
        flowop.fit(*darcy_pairs, epochs=1, quiet=True, **options)
