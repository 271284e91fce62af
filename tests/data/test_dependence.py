import itertools

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from flowop.data.dependence import assign_groups, detect_dependence, detection, find_repeated_samples
from flowop.data.lazy import LazyArray
from flowop.data.options import ReadOptions
from flowop.io.arguments import read_pairs, read_trajectories

NODES = np.arange(32) / 32


def create_fields(coefficients):
    wavenumbers = np.arange(1, coefficients.shape[1] + 1)[:, None]
    return coefficients @ (np.sin(np.pi * wavenumbers * NODES) / np.sqrt(wavenumbers))


def create_series(rng, length, correlation_length=8):
    coefficients = gaussian_filter1d(rng.normal(size=(length + 100, 12)), correlation_length, axis=0)
    return create_fields(coefficients[50:-50])


def create_pulses(centers, widths):
    return np.exp(-(((NODES - np.reshape(centers, (-1, 1))) / np.reshape(widths, (-1, 1))) ** 2))


def create_factorial(*levels):
    return np.array(list(itertools.product(*levels)))


def create_dataset(x):
    axes = "x=sx" if x.shape[1] == len(NODES) else "x=sc", "y=sc"
    return read_pairs(x, np.arange(len(x))[:, None] * 1.0, options=ReadOptions(axes=axes))


def have_same_partition(first, second):
    return np.array_equal(first[:, None] == first, second[:, None] == second)


@pytest.mark.parametrize(("noise", "width"), [(0, 32), (1e-7, 32), (0.05, 32), (0, 1), (0.002, 3)])
def test_shuffled_copies_get_the_label_of_their_design(noise, width):
    rng = np.random.default_rng(0)
    designs = rng.permutation(np.repeat(np.arange(30), rng.integers(1, 12, 30)))
    x = rng.normal(size=(30, width))[designs] + noise * rng.normal(size=(len(designs), width))
    assert have_same_partition(detect_dependence(create_dataset(x)).copies, designs)


SERIES = {
    "smooth": lambda rng: create_series(rng, 400),
    "noisy": lambda rng: create_series(rng, 400) + 0.005 * rng.normal(size=(400, 32)),
    "random walk": lambda rng: create_fields(rng.normal(size=(400, 12)).cumsum(0)),
    "several": lambda rng: np.concatenate([create_series(rng, 40, 12) for _ in range(10)]),
    "beyond the exhaustive search": lambda rng: create_series(rng, 2000),
}


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("name", SERIES)
def test_consecutive_snapshots_share_a_group(name, is_shuffled):
    rng = np.random.default_rng(1)
    x = SERIES[name](rng)
    order = rng.permutation(len(x)) if is_shuffled else np.arange(len(x))
    labels, is_gap = assign_groups(detect_dependence(create_dataset(x[order])), None)
    labels = labels[np.argsort(order)]
    assert labels.max() >= 4
    assert is_gap.mean() <= 0.12
    assert np.mean((labels[1:] != labels[:-1]) & (labels[1:] >= 0) & (labels[:-1] >= 0)) < 0.03


SWEEPS = {
    "independent": lambda rng: create_fields(rng.normal(size=(300, 12))),
    "one random parameter": lambda rng: rng.random((200, 1)),
    "sorted by one of two": lambda rng: np.column_stack([np.linspace(0, 1, 80), rng.random(80)]),
    "factorial": lambda rng: create_factorial([1, 10, 100], [0, 0.01, 1], np.linspace(0, 1, 20)),
    "factorial fields": lambda rng: create_pulses(
        *create_factorial(np.linspace(0.2, 0.8, 6), np.linspace(0.05, 0.2, 30)).T
    ),
    "moving pulse": lambda rng: create_pulses(np.linspace(0.1, 0.9, 200), 0.06),
    "rising frequency": lambda rng: np.sin(np.linspace(5, 40, 200)[:, None] * NODES),
    "three periods": lambda rng: np.sin(2 * np.pi * (NODES + np.linspace(0, 3.3, 200)[:, None])),
    "sorted amplitudes": lambda rng: rng.normal(size=(200, 32)) * np.geomspace(1e-3, 1e3, 200)[:, None],
    "one at a time": lambda rng: np.kron(np.eye(6), np.linspace(-1, 1, 20)[:, None]),
}


@pytest.mark.parametrize("name", SWEEPS)
def test_sweeps_are_not_grouped(name):
    rng = np.random.default_rng(2)
    x = SWEEPS[name](rng)
    assert not detect_dependence(create_dataset(x))
    assert not detect_dependence(create_dataset(rng.permutation(x)))


def test_samples_that_differ_in_one_value_are_distinct():
    x = np.ones((60, 5000))
    x[np.arange(60), np.random.default_rng(0).permutation(5000)[:60]] += np.linspace(1, 2, 60)
    assert detect_dependence(read_pairs(x, x)).duplicate_count == 0


def test_duplicates_join_the_groups_of_the_user():
    x = np.random.default_rng(0).normal(size=(20, 32))
    x[19], groups = x[0], np.arange(20) // 2
    labels, _ = assign_groups(detect_dependence(create_dataset(x)), groups)
    assert have_same_partition(labels, groups % 9)


def test_distinct_groups_declare_a_series_independent():
    dependence = detect_dependence(create_dataset(create_series(np.random.default_rng(1), 400)))
    labels, is_gap = assign_groups(dependence, np.arange(400))
    assert (labels.max(), is_gap.any()) == (399, False)


def test_overlapping_windows_of_a_trajectory_share_a_group():
    rng = np.random.default_rng(0)
    starts = rng.permutation(np.arange(0, 300, 5))
    windows = rng.normal(size=(310, 16))[starts[:, None] + np.arange(10)]
    labels, is_gap = assign_groups(detect_dependence(read_trajectories(windows)), None)
    starts, labels = starts[~is_gap], labels[~is_gap]
    assert labels.max() >= 4
    assert (labels[:, None] == labels)[np.abs(starts[:, None] - starts) < 9].all()


def test_repeated_meshes_are_found_whatever_their_padding():
    rng = np.random.default_rng(0)
    clouds = [rng.random((size, 2)) for size in range(150, 170)]
    values = [cloud[:, :1] for cloud in clouds]
    training = read_pairs(values, values, input_points=clouds, output_points=clouds)
    clouds, values = [clouds[3], clouds[4] ** 2], values[3:5]
    test = read_pairs(values, values, input_points=clouds, output_points=clouds, schema=training.create_schema())
    assert find_repeated_samples(training, test).tolist() == [True, False]


@pytest.mark.parametrize(("copy_count", "expected_read_count"), [(1, 200), (4, 800)])
def test_streamed_data_is_read_in_full_only_if_a_subsample_has_duplicates(monkeypatch, copy_count, expected_read_count):
    x, read_indices = np.tile(np.random.default_rng(0).normal(size=(800 // copy_count, 32)), (copy_count, 1)), set()

    def read(index):
        read_indices.update(np.arange(800)[index[0]].tolist())
        return x[..., None][index]

    monkeypatch.setattr(detection, "MAX_PROBE_SAMPLES", 200)
    dataset = create_dataset(x).with_values({"x": LazyArray((800, 32, 1), x.dtype, read, (1, 32, 1))})
    assert detect_dependence(dataset).duplicate_count == 800 - 800 // copy_count
    assert len(read_indices) == expected_read_count
