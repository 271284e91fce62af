import numpy as np
import pytest
from scipy.signal import lfilter

from flowop.data.axes import AmbiguousAxesError, AxisQuery, infer_layouts, parse_axes
from flowop.data.labelled import Dimension, LabelledArray
from flowop.messages import use_command_line_spelling

RANDOM = np.random.default_rng(0)


def generate_fields(sample_count, *grid_shape):
    """Return independent samples that are smooth along each further axis."""
    values = RANDOM.normal(size=(sample_count, *[3] * len(grid_shape)))
    for size in grid_shape:
        values = np.tensordot(values, np.cos(np.arange(3)[:, None] * np.linspace(0, 3, size)), (1, 0))
    return values


def infer_letters(*arrays, axes=(), kinds=(), **known):
    dimensions = [Dimension(kind) for kind in kinds]
    pairs = zip("abc", arrays, strict=False)
    queries = [AxisQuery(name, LabelledArray.from_array(array, *dimensions), **known) for name, array in pairs]
    return [layout.axes for layout in infer_layouts(queries, parse_axes(axes, "abc"[: len(arrays)]))]


SWEEP = np.linspace(1, 2, 200)[:, None]
SWEEP_FIELDS = np.sin(SWEEP * np.linspace(0, 6, 32))
DRIFT = lfilter([1], [1, -0.8], RANDOM.normal(size=(200, 32)), 0)


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ((generate_fields(50, 32), generate_fields(50, 32, 20)), ["sx", "sxy"]),
        ((RANDOM.normal(size=(200, 12)), generate_fields(200, 32, 2)), ["sc", "sxc"]),
        ((generate_fields(50, 1, 32, 20), generate_fields(50)), ["s1xy", "s"]),
        ((generate_fields(32, 32), generate_fields(32, 32)), ["sx", "sx"]),
        ((SWEEP * [1, 5, -2], SWEEP_FIELDS), ["sc", "sx"]),
        ((SWEEP_FIELDS, SWEEP_FIELDS**2), ["sx", "sx"]),
        ((DRIFT, np.cumsum(DRIFT, 1)), ["sc", "sx"]),
        ((generate_fields(121, 2), generate_fields(121, 300).T), ["sc", "xs"]),
        ((generate_fields(50, 32).T, generate_fields(50, 20).T), ["xs", "xs"]),
        ((generate_fields(50)[None], generate_fields(50, 32)), ["cs", "sx"]),
        ((generate_fields(50)[None], generate_fields(50, 32).T), ["cs", "xs"]),
        ((generate_fields(50, 32), generate_fields(49, 32)), ["sx", "sx"]),
    ],
)
@pytest.mark.parametrize("has_missing", [False, True])
def test_the_only_reading_that_the_shapes_allow_is_chosen(arrays, expected, has_missing):
    if has_missing:
        arrays = [np.where(np.random.default_rng(1).random(array.shape) < 0.05, np.nan, array) for array in arrays]
    assert infer_letters(*arrays) == expected


@pytest.mark.parametrize(
    ("arrays", "known", "axes"),
    [
        ((generate_fields(50, 32).T, 100 + generate_fields(50, 32).T), {}, ["a=xs", "b=xs"]),
        ((RANDOM.normal(size=(32, 50)), generate_fields(50, 32).T), {}, ["a=cs", "b=xs"]),
        ((generate_fields(50, 20, 20).T, generate_fields(50, 20, 20).T), {}, ["a=xys", "b=xys"]),
        ((generate_fields(32, 32).T, generate_fields(32, 32).T), {}, ["a=xs", "b=xs"]),
        ((RANDOM.normal(size=(30, 200)), RANDOM.normal(size=(20, 200))), {}, ["a=cs", "b=cs"]),
        ((generate_fields(50, 32), generate_fields(50, 32).T), {}, ["a=sx", "b=xs"]),
        ((generate_fields(50, 3, 32, 20),), {}, ["a=scxy"]),
        ((np.stack([generate_fields(50, 32) for _ in range(6)], 1),), {}, ["a=scx"]),
        ((generate_fields(50, 16, 16, 10),), {"has_time": True}, ["a=sxyt"]),
        ((generate_fields(1, 8, 12, 16)[0],), {"has_time": True, "frame_counts": (8,)}, ["a=tsx"]),
        ((generate_fields(9, 40, 3),), {"has_time": True, "point_shape": (40,)}, ["a=sxt"]),
    ],
)
def test_an_ambiguity_names_the_option_that_resolves_it(arrays, known, axes):
    message = " ".join(f"--axes {entry}" for entry in axes)
    with use_command_line_spelling(), pytest.raises(AmbiguousAxesError, match=message):
        infer_letters(*arrays, **known)
    with pytest.raises(AmbiguousAxesError, match=r"as with axes=\[?'a="):
        infer_letters(*arrays, **known)
    assert infer_letters(*arrays, axes=axes, **known) == [entry[2:] for entry in axes]


@pytest.mark.parametrize(
    ("shapes", "known", "expected"),
    [
        ([(9, 40), (9, 7), (9,)], {"point_shape": (40,)}, ["sx", "sc", "s"]),
        ([(40, 9), (40, 9)], {"point_shape": (40,)}, ["xs", "xs"]),
        ([(9, 7, 40), (9, 40, 7)], {"point_shape": (40,)}, ["scx", "sxc"]),
        ([(40, 2), (40, 40)], {"point_shape": (40,)}, ["sc", "sx"]),
        ([(9, 3, 6, 5)], {"point_shape": (5, 6)}, ["scyx"]),
        ([(9, 3, 20)], {"has_time": True}, ["stc"]),
        ([(9, 8, 6, 6, 2)], {"has_time": True}, ["stxyc"]),
        ([(9, 6, 6, 8)], {"has_time": True, "frame_counts": (8, 7)}, ["sxyt"]),
        ([(8, 9, 6, 6)], {"has_time": True, "frame_counts": (8,)}, ["tsxy"]),
        ([(9, 40, 8)], {"has_time": True, "point_shape": (40,)}, ["sxt"]),
        ([(40, 9), (9, 2)], {"point_shape": (40,), "axes": ["ps"]}, ["xs", "sc"]),
        ([(9, 2, 6, 6), (9, 6, 6), (9, 3)], {"axes": ["scxy"]}, ["scxy", "sxy", "sc"]),
        ([(3, 20, 9)], {"kinds": ["grid", "component", "sample"]}, ["xcs"]),
        ([(12, 9, 4)], {"kinds": ["grid", "sample", "time"], "has_time": True}, ["xst"]),
    ],
)
def test_labels_points_and_times_find_their_axes(shapes, known, expected):
    assert infer_letters(*(RANDOM.normal(size=shape) for shape in shapes), **known) == expected


@pytest.mark.parametrize(
    ("known", "message"),
    [
        ({"axes": ["sxyz"]}, "do not describe the shape"),
        ({"axes": ["a=stx"]}, "not a trajectory"),
        ({"axes": ["b=sx"]}, "no array is called b"),
        ({"point_shape": (40,)}, "not samples, the 40 points and channels"),
        ({"has_time": True, "frame_counts": (11,)}, "no time axis of 11 frames"),
        ({"has_time": True, "kinds": ["sample", "point", "component"]}, "no time axis"),
        ({"kinds": ["grid", "grid", "component"]}, "one record with no sample axis"),
    ],
)
def test_an_impossible_reading_raises(known, message):
    with pytest.raises(ValueError, match=message):
        infer_letters(generate_fields(9, 6, 7), **known)


def test_nodes_are_not_frames():
    with pytest.raises(ValueError, match="no time axis"):
        infer_letters(generate_fields(9, 40), has_time=True, point_shape=(40,))
