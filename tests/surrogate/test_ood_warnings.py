import warnings

import numpy as np
import pytest

import flowop
from flowop.report import write_report
from tests.surrogate.helpers import TIMES, TINY, generate_forced_trajectories


def record_warnings(call):
    with warnings.catch_warnings(record=True, action="always") as records:
        call()
    return [record for record in records if record.category is flowop.OutOfDistributionWarning]


def assert_flagged_samples_are_named(call, flags):
    (record,) = record_warnings(call)
    assert str(record.message).startswith(f"{flags.sum()} of {len(flags)} samples are out-of-distribution")
    assert str(record.message).endswith(": " + ", ".join(map(str, np.flatnonzero(flags))))
    assert record.filename == __file__


@pytest.fixture(scope="module")
def surrogate(antiderivative_pairs):
    return flowop.fit(*antiderivative_pairs, model="ridge", quiet=True)


@pytest.mark.parametrize("stride", [1, 2])
def test_predict_and_interval_name_the_samples_that_unfamiliar_flags(surrogate, antiderivative_pairs, stride):
    x = antiderivative_pairs[0][:6, ::stride] * np.array([1, 1, 10, 1, 20, 1])[:, None]
    flags = surrogate.unfamiliar(x)
    assert flags[[2, 4]].all()
    assert_flagged_samples_are_named(lambda: surrogate.predict(x), flags)
    assert not record_warnings(lambda: surrogate.predict(x[~flags]))
    if stride == 1:
        assert_flagged_samples_are_named(lambda: surrogate.interval(x), flags)


def test_predict_scores_per_sample_clouds_as_unfamiliar_does(monkeypatch):
    rng = np.random.default_rng(0)
    points = rng.uniform(size=(20, 30, 2))
    x = rng.normal(size=(20, 1)) * points[..., 0]
    model = flowop.fit(x, 2 * x, input_points=points, output_points=points, model="flow", folds=1, **TINY)
    scores, compute_scores = [], model._compute_ood_scores
    monkeypatch.setattr(model, "_compute_ood_scores", lambda *args: scores.append(compute_scores(*args)) or scores[-1])
    record_warnings(lambda: model.predict(x[:4], input_points=points[:4], output_points=points[:4]))
    np.testing.assert_allclose(scores[0], model.ood_score(x[:4], input_points=points[:4]), rtol=1e-5)


def test_rollout_warns(forced_dynamics):
    u, forcing, rate = (values[:4] for values in generate_forced_trajectories())
    u0, inputs = u[:, 0].copy(), {"forcing": {"f": forcing}, "parameters": {"rate": rate}}
    u0[1] *= 30
    scores = forced_dynamics.ood_score(u0, **inputs)
    assert scores.argmax() == 1
    assert_flagged_samples_are_named(lambda: forced_dynamics.rollout(u0, TIMES, **inputs), scores > 1)


def test_score_ranks_samples_and_is_thresholded_at_one(surrogate, antiderivative_pairs):
    x = antiderivative_pairs[0][:1] * np.geomspace(1, 100, 12)[:, None]
    scores = surrogate.ood_score(x)
    assert (np.diff(scores) > 0).all()
    assert scores[0] < 1 < scores[-1]
    np.testing.assert_array_equal(surrogate.unfamiliar(x), scores > 1)


def test_ignored_warning_skips_the_detector(surrogate, antiderivative_pairs, monkeypatch):
    monkeypatch.setattr("flowop.surrogate.execution.summarize_features", None)
    with warnings.catch_warnings(action="ignore", category=flowop.OutOfDistributionWarning):
        surrogate.predict(10 * antiderivative_pairs[0])


def test_evaluate_and_the_report_do_not_warn(surrogate, antiderivative_pairs, tmp_path, monkeypatch):
    monkeypatch.setattr("flowop.report.charts._encode_figure", lambda figure: "data:,")
    pairs = [10 * values[:3] for values in antiderivative_pairs]
    assert not record_warnings(lambda: surrogate.evaluate(*pairs))
    assert not record_warnings(lambda: write_report(surrogate, tmp_path / "report.html", pairs, {}))
