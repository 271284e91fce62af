import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowop.data import lazy
from flowop.data.lazy import LazyArray, concatenate
from flowop.data.units import find_conversion

VALUES = np.arange(7 * 5 * 6.0).reshape(7, 5, 6)


def wrap_values(values, chunks=None):
    """Return a lazy array whose reader, like HDF5's, takes at most one index array, which must increase."""

    def read(index):
        arrays = [part for part in index if isinstance(part, np.ndarray)]
        assert len(arrays) <= 1
        assert all((np.diff(part) > 0).all() for part in arrays)
        return values[index]

    return LazyArray(values.shape, values.dtype, read, chunks)


@settings(max_examples=60, deadline=None)
@given(st.permutations(range(3)), st.lists(st.lists(st.integers(0, 4), min_size=1, max_size=6), min_size=4, max_size=4))
def test_selections_and_transpositions_equal_numpy(order, selections):
    array, expected = wrap_values(VALUES, (1, 1, 1)), VALUES
    for axis, indices in enumerate(selections[:3]):
        array, expected = array.select(axis, np.array(indices)), expected.take(indices, axis)
    array, expected = array.transpose(order), expected.transpose(order)
    np.testing.assert_array_equal(array.load(), expected)
    samples = np.array(selections[3]) % len(expected)
    np.testing.assert_array_equal(array[samples], expected[samples])


def test_reshaping_and_joining_equal_numpy():
    array = wrap_values(VALUES)
    np.testing.assert_array_equal(array.insert_axis(1, 3).load(), VALUES[:, None].repeat(3, 1))
    np.testing.assert_array_equal(array.drop_axis(1).load(), VALUES[:, 0])
    np.testing.assert_array_equal(array.flatten_from(1).load(), VALUES.reshape(7, 30))
    padded = np.concatenate([VALUES, np.full((7, 2, 6), np.nan)], 1)
    joined = concatenate([array.pad(1, 7), wrap_values(2 * padded)])
    np.testing.assert_array_equal(joined[np.array([9, 0, 9])], np.stack([2 * padded[2], padded[0], 2 * padded[2]]))


def test_interleaved_samples_are_read_from_the_file_once(monkeypatch):
    monkeypatch.setattr(lazy, "CHEAP_READ_BYTES", 100)
    monkeypatch.setattr(lazy, "TILE_VALUES", 50)
    read_sizes = []

    def read(index):
        read_sizes.append(VALUES[index].size)
        return VALUES[index]

    array = LazyArray(VALUES.shape, VALUES.dtype, read, (7, 2, 2))
    for samples in ([5, 0, 5], [1], [6, 2]):
        np.testing.assert_array_equal(array[np.array(samples)], VALUES[samples])
    assert sum(read_sizes) == VALUES.size


@pytest.mark.parametrize(
    ("source", "target", "value", "expected"),
    [
        ("degC", "K", 20, 293.15),
        ("degF", "Celsius", 212, 100),
        ("km h-1", "m/s", 36, 10),
        ("MPa", "N/mm^2", 3, 3),
        ("kg m-2", "g/cm2", 10, 1),
        ("ft", "m", 10, 3.048),
        ("days since 2020-01-01", "hours since 1990-01-01", 2, 48),
        ("degrees_north", "rad", 180, np.pi),
        ("%", "1", 50, 0.5),
        ("widgets", "widgets", 7, 7),
    ],
)
def test_units_are_converted(source, target, value, expected):
    factor, offset = find_conversion("u", source, target)
    assert factor * value + offset == pytest.approx(expected)


@pytest.mark.parametrize(("source", "target"), [("m", "s"), ("widgets", "m"), ("9**9**9**9 m", "m"), ("dB", "1")])
def test_units_that_cannot_be_converted_raise(source, target):
    with pytest.raises(ValueError, match="cannot be converted"):
        find_conversion("u", source, target)
