import copy
import logging

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import flowop
from flowop.problems import generate
from tests.surrogate.helpers import TINY, assert_same, create_nodes, generate_pairs

TRAINING_COUNT = 24


def compute_mean_relative_error(prediction, truth):
    return np.mean(np.linalg.norm(prediction - truth, axis=1) / np.linalg.norm(truth, axis=1))


def generate_test_pairs(resolution):
    return generate("antiderivative", 30, resolution=resolution, seed=9)


@pytest.mark.parametrize("resolution", [33, 12, 100, 257])
def test_prediction_is_accurate_at_any_resolution(flow_surrogate, resolution, caplog):
    x, y = generate_test_pairs(resolution)
    with caplog.at_level(logging.INFO, "flowop"):
        assert compute_mean_relative_error(flow_surrogate.predict(x), y) < 0.03
    if resolution in (33, 257):
        assert ("another resolution" in caplog.text) == (resolution != 33)


def test_errors_match_their_definitions_at_any_chunk_size(flow_surrogate, monkeypatch):
    x, y = (values[:10] for values in generate_test_pairs(33))
    prediction, mean = flow_surrogate.predict(x), flow_surrogate.state.normalizers["output"].mean[:, 0]
    expected = {
        "relative_l2": compute_mean_relative_error(prediction, y),
        "relative_to_variation": np.linalg.norm(prediction - y) / np.linalg.norm(y - mean),
        "rmse": np.sqrt(np.mean((prediction - y) ** 2)),
        "mae": np.abs(prediction - y).mean(),
        "max_error": np.abs(prediction - y).max(),
        "r2": 1 - np.mean((prediction - y) ** 2) / y.var(),
    }
    for chunk_size in (1, 3, 10):
        monkeypatch.setattr("flowop.surrogate.devices.CHUNK_POINTS", 64 * chunk_size)
        monkeypatch.setattr("flowop.surrogate.execution.CHUNK_VALUES", 33 * (chunk_size + 1))
        assert flow_surrogate.evaluate(x, y) == pytest.approx(expected, rel=1e-3)
        assert_same(flow_surrogate.predict(x), prediction)


def test_invalid_predictions_raise(flow_surrogate, plate_surrogate, antiderivative_pairs):
    x, y = antiderivative_pairs
    for call, message in [
        (lambda: flow_surrogate.predict(x, steps=2), "steps=2 requires a model fitted with continuous=True"),
        (lambda: flow_surrogate.predict(np.stack([x, x], -1)), "x: expected .* one channel"),
        (lambda: flow_surrogate.predict(x[0]), "x: expected"),
        (lambda: flow_surrogate.predict(x[:, :3]), "too few points"),
        (lambda: flow_surrogate.predict({"v": x}), "x: .*missing"),
        (lambda: flow_surrogate.predict(x.astype(float) * 1e60), "sample 0 is so far from the training inputs"),
        (lambda: flow_surrogate.evaluate(x), "y: .*no true values"),
        (lambda: flow_surrogate.evaluate(x, y[:, ::2]), "y: .*17"),
        (lambda: flow_surrogate.evaluate(x, y[:1]), "y: .*1 samples"),
        (lambda: flow_surrogate.evaluate(x, y + np.inf), "y: .*infinit"),
        (lambda: plate_surrogate.predict(np.zeros((2, 13, 13))), "aspect ratio"),
        (lambda: plate_surrogate.predict(np.zeros((2, 13, 9))), "aspect ratio"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_unknown_keyword_gets_a_suggestion(plate_surrogate, forced_dynamics):
    for function, keyword, suggestion in [
        (plate_surrogate.predict, "input_point", "input_points"),
        (plate_surrogate.interval, "coverge", "coverage"),
        (plate_surrogate.evaluate, "masks", "mask"),
        (plate_surrogate.unfamiliar, "masks", "mask"),
        (plate_surrogate.module, "resolutions", "resolution"),
        (plate_surrogate.export, "overwrites", "overwrite"),
        (forced_dynamics.rollout, "parameter", "parameters"),
        (flowop.load, "devise", "device"),
    ]:
        with pytest.raises(TypeError, match=f"did you mean '{suggestion}'"):
            function(**{keyword: 1})


def test_constant_input_cannot_change_and_messages_name_the_index_in_the_file(antiderivative_pairs, tmp_path):
    x = {"v": antiderivative_pairs[0], "viscosity": np.full(120, 0.1)}
    surrogate = flowop.fit(x, antiderivative_pairs[1], model="ridge", quiet=True)
    assert np.isfinite(surrogate.predict(x | {"v": x["v"][:, ::2]})).all()
    np.savez(tmp_path / "new.npz", v=x["v"], viscosity=np.where(np.arange(120) == 107, 0.2, 0.1))
    with pytest.raises(ValueError, match="viscosity: sample 107 changes channel 0"):
        surrogate.predict(flowop.load_dataset(tmp_path / "new.npz", like=surrogate, subset="100:"))


def test_log_transformed_input_must_be_positive(mixed_problem):
    surrogate, inputs = mixed_problem
    with pytest.raises(ValueError, match="sample 0 is so far"):
        surrogate.predict(inputs | {"k": -inputs["k"]})


def test_methods_accept_a_dataset_and_use_its_test_samples(antiderivative_pairs, data_file):
    surrogate = flowop.fit(*antiderivative_pairs, model="ridge", quiet=True)
    dataset = flowop.load_dataset(data_file, split="20")
    x, y = (values[-20:] for values in antiderivative_pairs)
    np.testing.assert_array_equal(surrogate.predict(dataset), surrogate.predict(x))
    np.testing.assert_array_equal(surrogate.interval(dataset), surrogate.interval(x))
    np.testing.assert_array_equal(surrogate.unfamiliar(dataset), surrogate.unfamiliar(x))
    assert surrogate.evaluate(dataset) == surrogate.evaluate(x, y)


def test_deep_copy_has_its_own_weights(plate_surrogate):
    x, duplicate = generate_pairs(create_nodes(9, 13))[0], copy.deepcopy(plate_surrogate)
    expected = duplicate.predict(x)
    with torch.no_grad():
        for parameter in duplicate.model.parameters():
            parameter.zero_()
    assert_same(plate_surrogate.predict(x), expected)
    assert not np.allclose(duplicate.predict(x), expected)


@pytest.mark.parametrize("model", ["ridge", "flow"])
def test_column_of_targets_is_not_broadcast_against_a_row(model):
    x = np.random.default_rng(0).normal(size=(30, 3))
    y = 5 + x.sum(1)
    row, column = (flowop.fit(x, truth, model=model, **TINY) for truth in (y, y[:, None]))
    np.testing.assert_array_equal(column.predict(x), row.predict(x)[:, None], strict=True)
    assert row.evaluate(x, y)["relative_l2"] == pytest.approx(np.mean(np.abs(row.predict(x) / y - 1)), abs=1e-6)
    for surrogate, truth in ((row, y[:, None]), (column, y)):
        assert surrogate.evaluate(x, truth) == row.evaluate(x, y)


@st.composite
def draw_layout(draw, grid):
    """Return axis letters, and a function from (samples, *grid, 3) to an array in those axes and random units."""
    channel_count, letters = draw(st.integers(1, 3)), "s" + "xyz"[: len(grid)] + "c"
    letters = letters[:-1] if channel_count == 1 and draw(st.booleans()) else letters
    order, scale = draw(st.permutations(range(len(letters)))), 10.0 ** draw(st.integers(-8, 8))
    offset, dtype = draw(st.sampled_from([(0, np.float32), (3, np.float32), (1e5, np.float64)]))

    def convert_values(values):
        values = (values @ (np.eye(3)[:, :channel_count] + 0.25) + offset) * scale
        return (values if "c" in letters else values[..., 0]).transpose(order).astype(dtype)

    return "".join(letters[axis] for axis in order), convert_values


@settings(max_examples=15, derandomize=True, database=None, deadline=None)
@given(st.data())
def test_affine_map_is_exact_in_any_shape_layout_and_units(data):
    grid = data.draw(st.lists(st.integers(5, 9), min_size=1, max_size=3))
    (x_axes, convert_x), (y_axes, convert_y) = data.draw(draw_layout(grid)), data.draw(draw_layout(grid))
    rng, test_count = np.random.default_rng(data.draw(st.integers(0, 99))), data.draw(st.integers(1, 6))
    coefficients = rng.uniform(-1, 1, (TRAINING_COUNT + test_count, 4))
    v, u = (np.tensordot(coefficients, basis, 1) for basis in rng.normal(size=(2, 4, *grid, 3)))
    x, y = convert_x(v[:TRAINING_COUNT]), convert_y(u[:TRAINING_COUNT])
    surrogate = flowop.fit(x, y, axes={"x": x_axes, "y": y_axes}, model="ridge", quiet=True)
    new_x, expected = convert_x(v[TRAINING_COUNT:]), convert_y(u[TRAINING_COUNT:])
    for prediction in (surrogate.predict(new_x), surrogate.module()(torch.tensor(new_x)).detach().numpy()):
        assert (prediction.shape, prediction.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(prediction, expected, rtol=0, atol=1e-3 * y.std())
