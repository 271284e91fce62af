"""Units, offsets, layouts and kinds of variable must not affect what a fit learns."""

import numpy as np
import pytest
import torch

import flowop
from flowop.fitting.preparation.statistics import fit_normalizer
from flowop.io.arguments import read_pairs

QUICK = {"model": "flow", "epochs": 1, "width": 8, "depth": 1, "quiet": True}
ACCURATE = {"model": "flow", "epochs": 18, "width": 16, "depth": 1, "quiet": True}


def compute_error(prediction, truth):
    return np.mean(np.linalg.norm(prediction - truth, axis=1) / np.linalg.norm(truth, axis=1))


def test_statistics_in_chunks_keep_small_noise_on_a_large_offset(antiderivative_pairs, monkeypatch):
    monkeypatch.setattr("flowop.data.indexing.split_into_chunks.__defaults__", (500,))
    noise = antiderivative_pairs[0].astype(float)
    values = np.stack([1e5 + 1e-4 * noise, 1e-200 * noise, 7 + 0 * noise], -1)
    dataset = read_pairs(values, values)
    normalizer = fit_normalizer(dataset.get_variables("output"), dataset.output_geometry.space, np.arange(100))
    np.testing.assert_allclose(normalizer.scale, np.array([1e-4, 1e-200, 0]) * noise[:100].std(), rtol=1e-6)
    decoded = normalizer.denormalize(normalizer.normalize(torch.from_numpy(values[:100]))).numpy()
    assert (np.abs(decoded - values[:100]).max((0, 1)) <= 1e-6 * normalizer.scale).all()


def test_units_offsets_and_layout_do_not_change_the_prediction(darcy_pairs):
    x, y = (values[:40].astype(float) for values in darcy_pairs)
    expected, tolerance = flowop.fit(x, y, **QUICK).predict(x[:5]), 1e-3 * y.std()
    scaled = flowop.fit(1e-6 * x, 1e5 + 1e3 * y, extent=1e-3, **QUICK).predict(1e-6 * x[:5])
    assert scaled.dtype == np.float64
    np.testing.assert_allclose((scaled - 1e5) / 1e3, expected, atol=tolerance)
    transposed = flowop.fit(torch.tensor(x.T > 5), y[:, None], axes={"x": "yxs"}, **QUICK).predict(x[:5].T > 5)
    np.testing.assert_allclose(transposed[:, 0], expected, atol=tolerance)


def test_a_large_mean_field_does_not_hide_the_variation(antiderivative_pairs):
    (x, y), background = antiderivative_pairs, 1e4 * np.cos(np.linspace(0, 3, 33))
    model = flowop.fit(x[:100], y[:100] + background, **ACCURATE)
    assert compute_error(model.predict(x[100:]) - background, y[100:]) < 0.1


def test_a_log_normal_input_is_learned_as_well_as_its_logarithm(antiderivative_pairs):
    x, y = antiderivative_pairs[0].astype(float), antiderivative_pairs[1]
    expected = flowop.fit(x, y, **QUICK).predict(x)
    model = flowop.fit(1e-12 * np.exp(1.5 * x), y, **QUICK)
    np.testing.assert_allclose(model.predict(1e-12 * np.exp(1.5 * x)), expected, atol=1e-3)
    with pytest.raises(ValueError, match="sample 0"):
        model.predict(-np.exp(x))


def test_zero_samples_and_constant_channels_are_harmless(antiderivative_pairs):
    x, y = (np.stack([values, np.full_like(values, 3)], -1) for values in antiderivative_pairs)
    x[::7, :, 0] = y[::7, :, 0] = 0
    prediction = flowop.fit(x, y, **ACCURATE).predict(x)
    assert (prediction[..., 1] == 3).all()
    assert np.linalg.norm(prediction - y) < 0.1 * np.linalg.norm(y[..., 0])

    x, zeros = antiderivative_pairs[0], np.zeros((120, 33))
    model = flowop.fit(x, zeros, **QUICK)
    assert not model.predict(x).any()
    undefined = dict.fromkeys(["relative_l2", "relative_to_variation", "r2"])
    assert model.evaluate(x, zeros) == undefined | {"rmse": 0, "mae": 0, "max_error": 0}


def test_several_named_arrays_go_in_and_come_out(antiderivative_pairs):
    (v, u), gain = antiderivative_pairs, np.random.default_rng(0).uniform(1, 2, 120)
    outputs = {"u": gain[:, None] * u, "scaled": 2e6 * v}
    prediction = flowop.fit({"v": v, "gain": gain}, outputs, **ACCURATE).predict({"gain": gain, "v": v})
    assert list(prediction) == ["u", "scaled"]
    assert all(compute_error(prediction[name], outputs[name]) < 0.1 for name in outputs)


def test_a_category_outside_the_training_split_is_not_rejected_as_a_changed_constant():
    load, profile = np.random.default_rng(0).uniform(1, 2, 24), np.linspace(1, 2, 9)
    materials = np.array(["steel", "brass"] * 12)
    validation_index = flowop.fit(load, load[:, None] * profile, **QUICK).metrics["held_out_rows"][0]
    materials[validation_index] = "wood"
    x, y = {"load": load, "material": materials}, (load + (materials == "brass"))[:, None] * profile
    for options in (QUICK, {"epochs": 1, "quiet": True}):
        model = flowop.fit(x, y, **options)
        assert not model.state.normalizers["input"].log_transformed.any()
        assert np.isfinite(model.predict(x)).all()
    np.testing.assert_allclose(model.predict(x), y, atol=0.01)


def test_a_complex_linear_map_is_found_by_auto(antiderivative_pairs):
    v, u = (values[:60].astype(float) + 1j * values[60:] for values in antiderivative_pairs)
    model = flowop.fit(v[:50], (1 + 2j) * u[:50], epochs=1, quiet=True)
    np.testing.assert_allclose(model.predict(v[50:]), (1 + 2j) * u[50:], atol=0.01)
