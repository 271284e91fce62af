import numpy as np
import pytest

import flowop
from flowop.problems import antiderivative, generate, generate_arrays


def generate_pairs(sample_count, seed):
    x, _ = generate("antiderivative", sample_count, resolution=24, seed=seed)
    return x, antiderivative.solve(x**2)


@pytest.fixture(scope="module", params=["flow", "kernel-ridge"])
def surrogate(request):
    sample_count = 1000 if request.param == "flow" else 200
    return flowop.fit(*generate_pairs(sample_count, 0), model=request.param, epochs=4, width=12, depth=2, quiet=True)


@pytest.fixture(scope="module")
def test_pairs():
    return generate_pairs(1000, 1)


@pytest.mark.parametrize("coverage", [0.8, 0.9])
def test_intervals_have_the_stated_coverage_and_are_tight(surrogate, test_pairs, coverage):
    x, y = test_pairs
    lower, upper = surrogate.interval(x, coverage)
    errors, widths = np.abs(surrogate.predict(x) - y), upper - lower
    # Cross-validated residuals come from slightly worse models, so the intervals err on the wide side.
    assert -0.03 < ((lower <= y) & (y <= upper)).mean() - coverage < 0.05
    assert widths.mean() < 6 * errors.mean()
    for axis in (0, 1):
        assert np.corrcoef(widths.mean(axis), errors.mean(axis))[0, 1] > 0.5


def test_kernel_ridge_covers_a_constant_boundary():
    x, y = generate("darcy", 500, resolution=12, solve_resolution=23)
    lower, upper = flowop.fit(x[:200], y[:200], model="kernel-ridge", quiet=True).interval(x[200:])
    is_covered = (lower <= y[200:]) & (y[200:] <= upper)
    assert is_covered[:, 0].mean() > 0.87
    assert is_covered.mean() == pytest.approx(0.9, abs=0.03)


def test_whole_samples_are_covered_after_loading(surrogate, test_pairs, tmp_path):
    x, y = test_pairs
    surrogate.save(tmp_path / "model.safetensors")
    lower, upper = flowop.load(tmp_path).interval(x, 0.8, whole=True)
    assert ((lower <= y) & (y <= upper)).all(1).mean() == pytest.approx(0.8, abs=0.09)


def test_only_larger_or_rougher_inputs_are_flagged(surrogate, test_pairs):
    x = test_pairs[0]
    assert surrogate.unfamiliar(x).mean() < 0.05
    assert surrogate.unfamiliar(generate("antiderivative", 200, resolution=50, seed=2)[0]).mean() < 0.05
    assert surrogate.unfamiliar(5 * x).mean() > 0.9
    assert surrogate.unfamiliar(x + 0.2 * np.random.default_rng(0).normal(size=x.shape)).mean() > 0.9
    assert surrogate.unfamiliar(1e200 * x[:3].astype(float)).all()


def test_parameter_beyond_its_range_is_flagged():
    x = np.random.default_rng(0).uniform(size=(300, 3))
    surrogate = flowop.fit(x[:200], np.sin(x[:200]), model="ridge", quiet=True)
    assert surrogate.unfamiliar(x[200:]).mean() < 0.05
    assert surrogate.unfamiliar(np.c_[x[200:, :2], np.full(100, 1.5)]).all()


def test_per_sample_meshes_get_intervals_and_flags_alone_as_in_a_batch():
    x, y, points = generate_arrays("holes", 160, resolution=10).values()
    options = {"reserve": 0.4, "epochs": 2, "width": 8, "depth": 1, "quiet": True}
    surrogate = flowop.fit(x[:100], y[:100], input_points=points[:100], **options)
    x, y, points = x[100:], y[100:], points[100:]
    lower, upper = surrogate.interval(x, input_points=points)
    assert ((lower <= y) & (y <= upper))[~np.isnan(y)].mean() == pytest.approx(0.9, abs=0.06)
    assert surrogate.unfamiliar(x, input_points=points).mean() < 0.1
    assert surrogate.unfamiliar(5 * x, input_points=points).mean() > 0.9

    index = int(np.isnan(y).sum(1).argmax())
    is_valid = ~np.isnan(y[index])
    mesh, inputs = points[index][is_valid], x[index][is_valid] * np.array([[1], [5]])
    assert surrogate.unfamiliar(inputs, input_points=mesh).tolist() == [False, True]
    for sample_count in (1, 2):
        bounds = surrogate.interval(inputs[:sample_count], input_points=mesh)
        for actual, expected in zip(bounds, (lower, upper), strict=True):
            np.testing.assert_allclose(actual[0], expected[index][is_valid], atol=1e-4 * np.nanstd(y))


def test_intervals_that_would_not_hold_raise(surrogate, plate_surrogate):
    x, y = generate_pairs(9, 1)
    for call, message in [
        (lambda: plate_surrogate.interval(np.zeros((1, 9, 13))), "need 20 calibration samples"),
        (lambda: surrogate.interval(x, 0.998, whole=True), "needs at least 499 calibration samples"),
        (lambda: surrogate.interval(x, 90), "coverage=90: expected a fraction between 0 and 1"),
        (lambda: surrogate.interval(x[:, ::2]), "only at the points"),
        (lambda: surrogate.interval(x, steps=1), "default step count"),
        (lambda: flowop.fit(x, y, model="ridge", quiet=True).unfamiliar(x), "20 samples"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
