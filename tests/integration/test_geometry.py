"""Fits and predictions on clouds, meshes, uneven grids and masks."""

import h5py
import numpy as np
import pytest

import flowop
from flowop.problems import generate

SMALL = {"width": 12, "depth": 2, "quiet": True}


def compute_error(prediction, truth):
    return np.sqrt(np.nansum(np.square(prediction - truth)) / np.nansum(np.square(truth)))


def sample_amplitudes(sample_count, seed=0):
    return np.random.default_rng(seed).normal(size=(sample_count, 3))


def compute_field(amplitudes, points):
    """Return smooth functions of the plane, at shared or per-sample points."""
    x, y = np.moveaxis(points, -1, 0)
    return amplitudes[:, :1] * np.sin(2 * x) + amplitudes[:, 1:2] * np.cos(3 * y) + amplitudes[:, 2:] * x * y


def compute_response(amplitudes, points):
    """Return the field plus its integral over the unit square."""
    return compute_field(amplitudes, points) + amplitudes @ np.array([[(1 - np.cos(2)) / 2], [np.sin(3) / 3], [1 / 4]])


def generate_cloud(side, seed, grading=1.0):
    """Return jittered nodes of the unit square that keep its edges, in random order."""
    rng = np.random.default_rng(seed)
    nodes = np.stack(np.meshgrid(*[np.linspace(0, 1, side)] * 2), -1)
    nodes[1:-1, 1:-1] += rng.uniform(-0.3, 0.3, (side - 2, side - 2, 2)) / side
    return rng.permutation(nodes.reshape(-1, 2)) ** grading


def evaluate_on_clouds(function, amplitudes, clouds):
    return [function(row[None], cloud)[0] for row, cloud in zip(amplitudes, clouds, strict=True)]


@pytest.fixture(scope="module")
def cloud_surrogate():
    amplitudes, clouds = sample_amplitudes(120), [generate_cloud(9 + index % 3, index) for index in range(120)]
    x, y = (evaluate_on_clouds(function, amplitudes, clouds) for function in (compute_field, compute_response))
    return flowop.fit(x, y, input_points=clouds, epochs=20, modes=4, **SMALL)


@pytest.mark.parametrize(("side", "grading"), [(10, 1), (40, 1), (30, 1.7)])
def test_neither_point_density_nor_order_changes_the_prediction(cloud_surrogate, side, grading):
    amplitudes, clouds = sample_amplitudes(4, 1), [generate_cloud(side + i, 500 + i, grading) for i in range(4)]
    x, y = (evaluate_on_clouds(function, amplitudes, clouds) for function in (compute_field, compute_response))
    predictions = cloud_surrogate.predict(x, input_points=clouds)
    assert compute_error(np.concatenate(predictions), np.concatenate(y)) < 0.08
    flipped = cloud_surrogate.predict([v[::-1] for v in x], input_points=[cloud[::-1] for cloud in clouds])
    np.testing.assert_allclose(flipped[0][::-1], predictions[0], atol=1e-4)


def test_a_loaded_cloud_model_predicts_at_new_points_and_on_a_grid(cloud_surrogate, tmp_path):
    cloud_surrogate.save(tmp_path / "model.safetensors")
    model, amplitudes = flowop.load(tmp_path), sample_amplitudes(5, 1)
    cloud, queries, line = generate_cloud(12, 7), generate_cloud(4, 8), np.linspace(0, 1, 11)
    at_queries = model.predict(compute_field(amplitudes, cloud), input_points=cloud, output_points=queries)
    assert compute_error(at_queries, compute_response(amplitudes, queries)) < 0.08
    grid = np.stack(np.meshgrid(line, line, indexing="ij"), -1).reshape(-1, 2)
    on_grid = model.predict(compute_field(amplitudes, grid).reshape(5, 11, 11), input_points=(line, line))
    assert compute_error(on_grid, compute_response(amplitudes, grid).reshape(5, 11, 11)) < 0.08


def test_points_that_would_give_a_wrong_prediction_raise(cloud_surrogate):
    amplitudes, cloud, corner = sample_amplitudes(20), generate_cloud(12, 0), generate_cloud(12, 1) / 3
    x, in_corner = compute_field(amplitudes, cloud), compute_field(amplitudes, corner)
    for values, points, message in [
        (x, {}, "input_points: the model was fitted on points"),
        (x, {"input_points": 2 * cloud}, "beyond the extent"),
        (x, {"input_points": cloud[:-1]}, "144 points, but input_points has 143"),
        (x, {"input_points": np.c_[cloud, cloud[:, 0]]}, "2 coordinates"),
        (in_corner, {"input_points": corner, "output_points": cloud}, "outside the domain"),
        ([np.ones(143), np.ones(9)], {"input_points": [cloud, cloud[:9]]}, "sample 0 has 143 values, for 144 points"),
    ]:
        with pytest.raises(ValueError, match=message):
            cloud_surrogate.predict(values, **points)
    shared = flowop.fit(x, compute_response(amplitudes, cloud), input_points=cloud, quiet=True)
    with pytest.raises(ValueError, match="do not cover"):
        shared.predict(in_corner, input_points=corner)


@pytest.mark.parametrize("name", ["auto", "flow", "basis", "deeponet", "integral-kernel"])
def test_a_model_of_shared_points_in_any_units_takes_another_cloud(name):
    training, test, cloud, other = (
        sample_amplitudes(100),
        sample_amplitudes(5, 1),
        generate_cloud(9, 0),
        generate_cloud(14, 1),
    )
    x, y = compute_field(training, cloud), compute_response(training, cloud)
    model = flowop.fit(x, y, input_points=1e3 * cloud - 7, model=name, epochs=15, **SMALL | {"width": 16})
    prediction = model.predict(compute_field(test, other), input_points=1e3 * other - 7)
    assert compute_error(prediction, compute_response(test, other)) < 0.2


def test_a_line_maps_to_points_of_a_plane_that_differ_by_sample():
    amplitudes = sample_amplitudes(160)
    x = amplitudes @ np.cos(np.pi * np.outer(range(3), np.linspace(0, 1, 12)))
    clouds = [np.random.default_rng(index).uniform(size=(20 + index % 7, 2)) for index in range(160)]
    y = evaluate_on_clouds(compute_field, amplitudes, clouds)
    model = flowop.fit(x[:150], y[:150], output_points=clouds[:150], epochs=25, modes=4, **SMALL)
    assert model.evaluate(x[150:], y[150:], output_points=clouds[150:])["relative_to_variation"] < 0.15
    single = model.predict(x[150:151], output_points=clouds[150][:1])
    assert single[0, 0] == pytest.approx(model.predict(x[150:], output_points=clouds[150:])[0][0], abs=1e-5)
    with pytest.raises(ValueError, match="the number of output points differs"):
        flowop.fit(x, y, output_points=clouds, model="ridge")


def test_a_mesh_that_moves_with_the_parameters_is_fitted_by_node():
    parameters = np.random.default_rng(0).uniform(1, 1.3, (50, 2))
    points = generate_cloud(10, 0) * parameters[:, None]
    u = np.sin(points[..., 0] * parameters[:, :1]) * points[..., 1]
    model = flowop.fit(parameters[:40], u[:40], output_points=points[:40], model="kernel-ridge", quiet=True)
    assert compute_error(model.predict(parameters[40:], output_points=points[40:, ::-1]), u[40:, ::-1]) < 1e-3
    expected = np.sin(0.5 * parameters[40:, :1]) * 0.7
    assert compute_error(model.predict(parameters[40:], output_points=np.array([[0.5, 0.7]])), expected) < 0.01


def test_geometry_alone_predicts_a_number():
    sides = np.random.default_rng(0).uniform(0.5, 1, (110, 1, 2))
    clouds, areas = np.stack([generate_cloud(6, index) for index in range(110)]) * sides, sides.prod((1, 2))
    model = flowop.fit(None, areas[:100], input_points=clouds[:100], epochs=20, modes=2, **SMALL)
    assert model.predict(None, input_points=clouds[100:]) == pytest.approx(areas[100:], abs=0.03)


@pytest.mark.parametrize("name", ["flow", "kernel-ridge"])
def test_fields_vectors_and_scalars_in_different_units_are_predicted_together(antiderivative_pairs, name):
    v, u = antiderivative_pairs
    y = {"u": u, "both": np.stack([1e6 * v, 1e-3 * u], -1), "energy": 300 + np.square(v).mean(1)}
    training, test = ({key: array[part] for key, array in y.items()} for part in (slice(100), slice(100, None)))
    model = flowop.fit(v[:100], training, model=name, epochs=25, **SMALL)
    prediction = model.predict(v[100:])
    assert {key: array.shape for key, array in prediction.items()} == {key: array.shape for key, array in test.items()}
    assert compute_error(prediction["both"][..., 1], test["both"][..., 1]) < 0.15
    assert compute_error(prediction["energy"] - 300, test["energy"] - 300) < 0.2
    expected = np.mean(np.abs(prediction["energy"] / test["energy"] - 1))
    assert model.evaluate(v[100:], test)["by_output"]["energy"]["relative_l2"] == pytest.approx(expected, rel=0.05)


def test_an_uneven_grid_with_a_descending_axis_is_learned_and_refined():
    def generate_pairs(amplitudes, shape):
        lines = np.linspace(0, 1, shape[0]) ** 1.5, np.linspace(1, 0, shape[1])
        points = np.stack(np.meshgrid(*lines, indexing="ij"), -1).reshape(-1, 2)
        return *(f(amplitudes, points).reshape(-1, *shape) for f in (compute_field, compute_response)), lines

    x, y, lines = generate_pairs(sample_amplitudes(100), (12, 9))
    model = flowop.fit(x, y, input_points=lines, model="flow", epochs=15, modes=4, **SMALL)
    assert [axis.uniform for axis in model.schema.input_geometry.space.axes] == [False, True]
    x, y, lines = generate_pairs(sample_amplitudes(5, 1), (20, 21))
    assert compute_error(model.predict(x, input_points=lines), y) < 0.1
    with pytest.raises(ValueError, match="uneven grid"):
        model.predict(x)


def test_a_curvilinear_grid_keeps_its_shape():
    radius, angle = np.meshgrid(np.linspace(1, 2, 6), np.linspace(0, 1.5, 8), indexing="ij")
    points, amplitudes = np.stack([radius * np.cos(angle), radius * np.sin(angle)], -1), sample_amplitudes(30)
    y = compute_field(amplitudes, points.reshape(-1, 2)).reshape(30, 6, 8)
    model = flowop.fit(amplitudes[:25], y[:25], output_points=points, quiet=True)
    np.testing.assert_allclose(model.predict(amplitudes[25:]), y[25:], atol=1e-4)
    np.testing.assert_allclose(model.predict(amplitudes[25:], output_points=points[:, :5]), y[25:, :, :5], atol=1e-4)


def test_masked_values_are_ignored_and_predicted_as_nan(antiderivative_pairs):
    x, y = antiderivative_pairs
    inside = np.arange(33) < np.random.default_rng(0).integers(20, 34, (120, 1))
    masked, with_nan = (
        flowop.fit(np.where(inside, x, filler), np.where(inside, y, filler), mask=mask, epochs=20, **SMALL)
        for filler, mask in ((1e30, inside), (np.nan, "nan"))
    )
    prediction = masked.predict(x, mask=inside)
    np.testing.assert_array_equal(np.isnan(prediction), ~inside)
    np.testing.assert_array_equal(with_nan.predict(np.where(inside, x, np.nan)), prediction)
    assert compute_error(prediction, np.where(inside, y, np.nan)) < 0.1
    with pytest.raises(ValueError, match="needs one here too"):
        masked.predict(x)
    with pytest.raises(ValueError, match="mask: its shape"):
        flowop.fit(x, y, mask=inside[:, 1:])


def test_missing_outputs_are_filled_in_and_a_shared_mask_is_remembered(antiderivative_pairs):
    x, y = antiderivative_pairs
    measured = np.random.default_rng(0).uniform(size=y.shape) < 0.7
    model = flowop.fit(x, np.where(measured, y, -999), mask={"y": measured}, epochs=20, **SMALL)
    assert compute_error(model.predict(x)[~measured], y[~measured]) < 0.1
    inside = np.arange(33) < 25
    model = flowop.fit(np.where(inside, x, 7), np.where(inside, y, 7), mask=inside, model="ridge", quiet=True)
    np.testing.assert_allclose(model.predict(np.where(inside, x, np.inf)), np.where(inside, y, np.nan), atol=1e-3)


def test_a_change_to_a_constant_input_field_raises(antiderivative_pairs):
    x, y = antiderivative_pairs
    constant = np.tile(np.linspace(-1, 1, 33), (120, 1))
    model = flowop.fit({"v": x, "wall": constant}, y, model="ridge", quiet=True)
    with pytest.raises(ValueError, match="wall: sample 0"):
        model.predict({"v": x, "wall": -constant})


@pytest.mark.parametrize("has_trajectories", [False, True])
def test_a_streamed_fit_equals_one_in_memory(tmp_path, monkeypatch, has_trajectories):
    x, y = generate("burgers", 40, resolution=256)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"], file["y"], file["u"] = x, y, np.stack([x, (x + y) / 2, y], 1)

        def fit_and_predict():
            if has_trajectories:
                return flowop.fit_trajectories(file["u"], epochs=1, **SMALL).rollout(x, [0, 2])
            return flowop.fit(file["x"], file["y"], model="flow", epochs=2, **SMALL).predict(file["x"])

        expected = fit_and_predict()
        monkeypatch.setattr("flowop.data.lazy.MAX_LOADED_BYTES", 1000)
        monkeypatch.setattr("flowop.training.streams.CACHE_VALUES", 2000)
        # Rounding differs, and training amplifies it.
        assert compute_error(fit_and_predict(), expected) < 0.02


def test_sensors_are_not_taken_for_output_points_of_the_same_count():
    rng = np.random.default_rng(0)
    phases, points = rng.uniform(0, 7, (20, 1)), rng.uniform(size=(20, 30, 1))
    at_sensors, at_points = np.sin(np.linspace(0, 3, 30) + phases), np.sin(3 * points[..., 0] + phases)
    options = {"output_points": points, "model": "flow", "epochs": 1, "width": 4, "depth": 1, "quiet": True}
    on_grid, on_points = (flowop.fit(x, at_points**2, **options) for x in (at_sensors, at_points))
    expected = on_grid.predict(at_sensors, output_points=points)[:, :3]
    np.testing.assert_allclose(on_grid.predict(at_sensors, output_points=points[:, :3]), expected, atol=1e-5)
    flipped = on_points.predict(at_points[:, ::-1], output_points=points[:, ::-1])
    np.testing.assert_allclose(flipped[:, ::-1], on_points.predict(at_points, output_points=points), atol=1e-5)
