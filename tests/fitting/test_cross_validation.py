import numpy as np
import pytest
import torch

import flowop
from flowop.fitting.planning.folds import create_fold_task, plan_folds
from flowop.fitting.preparation.builder import create_task, prepare_dataset
from flowop.io.arguments import read_pairs
from flowop.options import FitOptions

TINY = {"model": "flow", "width": 4, "depth": 1, "quiet": True}

pytestmark = pytest.mark.filterwarnings("ignore::flowop.FlowopWarning")


def generate_noisy_pairs(sample_count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(sample_count, 3)) @ np.cos(np.outer([0, 2, 5], np.linspace(0, 1, 17)))
    return x, np.tanh(x) + 0.1 * rng.normal(size=x.shape)


def create_small_task(sample_count, groups=None, **keywords):
    options = FitOptions(**keywords)
    dataset = prepare_dataset(read_pairs(*generate_noisy_pairs(sample_count), groups=groups), options, None)[0]
    return create_task(dataset, options, torch.device("cpu"))


@pytest.mark.parametrize(
    ("sample_count", "options", "expected_sizes"),
    [
        (30, {}, [10, 10, 10]),
        (100, {}, [25, 25]),
        (100, {"epochs": 10}, [20]),
        (300, {}, [37]),
        (30, {"folds": 5}, [6] * 5),
        (30, {"folds": 1}, []),
        (30, {"reserve": 0}, []),
        (30, {"epochs": 2}, []),
        (19, {}, []),
        (400, {}, []),
    ],
)
def test_the_folds_follow_the_sample_count_and_the_options(sample_count, options, expected_sizes):
    assert [len(fold) for fold in plan_folds(create_small_task(sample_count, **options))] == expected_sizes


@pytest.mark.parametrize(("group_count", "options"), [(8, {}), (8, {"folds": 4}), (90, {"epochs": 5})])
def test_no_group_is_on_both_sides_of_a_fold(group_count, options):
    groups = np.arange(180) % group_count
    task = create_small_task(180, groups, **options)
    folds = plan_folds(task)
    assert folds
    for fold in folds:
        training_indices = create_fold_task(task, fold).split.training
        assert len(training_indices) + len(fold) == 180
        assert not set(groups[training_indices]) & set(groups[fold])


def test_more_folds_than_groups_are_rejected():
    with pytest.raises(ValueError, match="folds=9: expected at most 6, with 5 training groups"):
        flowop.fit(*generate_noisy_pairs(30), groups=np.arange(30) % 6, folds=9, epochs=1, **TINY)


@pytest.mark.parametrize(("sample_count", "scored_by"), [(30, "cross-validation"), (100, "hold-out")])
def test_a_small_dataset_gets_its_true_error_and_intervals(sample_count, scored_by, working_directory):
    records, (x, y) = [], generate_noisy_pairs(300, seed=1)
    flowop.fit(*generate_noisy_pairs(sample_count), epochs=12, **TINY, callback=records.append).save(
        "model.safetensors"
    )
    model = flowop.load("model.safetensors")
    assert model.metrics["tried"]["flow"]["scored_by"] == scored_by
    assert 1 / 1.3 < model.metrics["held_out"]["relative_l2"] / model.evaluate(x, y)["relative_l2"] < 1.3
    lower, upper = model.interval(x, coverage=0.9)
    assert 0.85 < ((lower <= y) & (y <= upper)).mean() < 0.95
    assert 12 <= model.metrics["epochs"] < 13
    epochs = [record["epoch"] for record in records]
    assert epochs == sorted(epochs)


def test_the_reported_samples_were_never_trained_on():
    x, y = generate_noisy_pairs(30)
    single, folded = (flowop.fit(x, y, epochs=1, folds=count, **TINY).metrics for count in (1, 3))
    assert folded["held_out_rows"] == single["held_out_rows"]
    assert (single["tried"]["flow"]["samples"], folded["tried"]["flow"]["samples"]) == (4, 30)


def test_an_interrupt_in_any_phase_gives_a_model_and_resumes_exactly(tmp_path, interrupt_at):
    pairs, options, records = generate_noisy_pairs(24), TINY | {"epochs": 4, "batch": 4, "folds": 3}, []
    expected = flowop.fit(*pairs, **options, callback=records.append)
    phase_starts = [0, *(index + 1 for index, record in enumerate(records[:-1]) if record["progress"] == 1)]
    assert len(phase_starts) == 5
    for start in phase_starts:
        directory = tmp_path / str(start)
        stopped = flowop.fit(*pairs, **options, checkpoint=directory, callback=interrupt_at(start + 1))
        assert stopped.metrics["interrupted"]
        assert np.isfinite(stopped.predict(pairs[0])).all()
        resumed = flowop.fit(*pairs, **options, checkpoint=directory, resume=True)
        torch.testing.assert_close(resumed.model.state_dict(), expected.model.state_dict(), rtol=0, atol=0)
        assert resumed.metrics["held_out"] == expected.metrics["held_out"]


def test_trajectories_are_cross_validated():
    u = generate_noisy_pairs(21)[0][:, None] * 0.8 ** np.arange(4)[:, None]
    model = flowop.fit_trajectories(u, epochs=5, batch=16, **TINY)
    assert model.metrics["folds"] == 3
    assert len(model.metrics["held_out"]["by_time"]) == 3
    lower, upper = model.interval(u[:, 0], np.arange(4), coverage=0.8)
    assert (lower[:, 1:] < upper[:, 1:]).all()
