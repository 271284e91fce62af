"""Read arrays of positions: by their labels if they have any, and else by the shapes of the arrays on them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from flowop.data.axes import AmbiguousAxesError
from flowop.data.coordinates.model import Coordinates, is_grid_line
from flowop.data.labelled import Dimension, LabelledArray
from flowop.data.layout import GRID_LETTERS, UNUSED_AXIS

MAX_DIM = 3


class Expectation(NamedTuple):
    """What the other arrays, and a model, say about some coordinates."""

    sample_counts: set[int]
    """The possible numbers of samples. It is empty if no array tells."""
    shapes: Sequence[tuple[int, ...]] = ()
    """Of the arrays that may lie on the points."""
    dim: int | None = None
    trained_shape: tuple[int, ...] = ()

    def match_arrays(self, point_shape: tuple[int, ...], sample_count: int | None) -> int:
        """Return 2 if an array has these point axes and the samples first, 1 if it has them anywhere, or else 0."""
        return max(
            (
                2 if shape[0] == count else 1
                for shape in self.shapes
                for count in ([sample_count] if sample_count else self.sample_counts)
                if not Counter([count, *point_shape]) - Counter(shape)
            ),
            default=0,
        )

    def score(self, letters: str, shape: tuple[int, ...], array_count: int) -> tuple[int, ...]:
        """Rank one reading of the coordinates' axes. A greater tuple is a better reading."""
        point_shape = tuple(shape[letters.index(letter)] for letter in GRID_LETTERS if letter in letters)
        sample_count = shape[letters.index("s")] if "s" in letters else None
        dim = array_count * (shape[letters.index("c")] if "c" in letters else 1)
        is_count_right = sample_count in (None, 1, *self.sample_counts) or not self.sample_counts
        match = self.match_arrays(point_shape, sample_count if sample_count != 1 else None)
        if match:
            return is_count_right, self.dim in (None, dim), match, len(point_shape)
        is_trained_shape = point_shape == self.trained_shape
        is_cloud_per_sample = letters.startswith("s") and len(letters) > 2 and sample_count in self.sample_counts
        has_trained_rank = len(point_shape) == (len(self.trained_shape) or 1)
        return is_count_right, self.dim in (None, dim), 0, is_trained_shape, is_cloud_per_sample, has_trained_rank


def _load_positions(name: str, array: LabelledArray) -> np.ndarray:
    if not array.is_numeric or array.values.dtype.kind == "c":
        raise ValueError(f"{name}: expected real numbers as coordinates, got {array.values.dtype.name} {array.shape}")
    values = array.load()
    if np.isinf(values).any():
        raise ValueError(f"{name}: a coordinate is infinite")
    return values if values.dtype == np.float32 else values.astype(float, copy=False)


def _enumerate_letters(shape: tuple[int, ...], is_one_of_several: bool) -> Iterator[str]:
    """Yield the possible axes of an array of coordinates, the usual ones first."""
    patterns = "{} s{} {}s" if is_one_of_several else "{}c s{}c {} s{} c{} sc{} {}s {}cs c{}s"
    for pattern in patterns.split():
        point_axis_count = len(shape) - len(pattern.format(""))
        if 1 <= point_axis_count <= MAX_DIM:
            letters = pattern.format(GRID_LETTERS[:point_axis_count])
            dim = shape[letters.index("c")] if "c" in letters else MAX_DIM if is_one_of_several else 1
            if point_axis_count <= dim <= MAX_DIM:
                yield letters
    # MATLAB and CSV files hold a row or a column of numbers as a matrix.
    for axis in np.flatnonzero(np.array(shape) == 1)[::-1] if len(shape) > 1 else ():
        for letters in _enumerate_letters(shape[:axis] + shape[axis + 1 :], is_one_of_several):
            yield letters[:axis] + UNUSED_AXIS + letters[axis:]


def _spell_labels(array: LabelledArray, dimension_order: Sequence[str]) -> str | None:
    """Return the letters that the labels give, with named point axes in `dimension_order`."""
    kinds = [dimension.kind for dimension in array.dimensions]
    if not {"point", "grid"}.intersection(kinds) or None in kinds:
        return None
    point_axes = [axis for axis, kind in enumerate(kinds) if kind not in ("sample", "component")]
    if set(dimension_order).issuperset(array.dimension_names[axis] for axis in point_axes):
        point_axes.sort(key=lambda axis: dimension_order.index(array.dimension_names[axis]))
    letters = dict(zip(point_axes, GRID_LETTERS, strict=False))
    return "".join(letters.get(axis) or ("s" if kind == "sample" else "c") for axis, kind in enumerate(kinds))


def _arrange(values: np.ndarray, letters: str) -> np.ndarray:
    """Return the positions as ([samples,] *points, dim)."""
    values = values.squeeze(tuple(axis for axis, letter in enumerate(letters) if letter == UNUSED_AXIS))
    letters = letters.replace(UNUSED_AXIS, "")
    values = values.transpose([letters.index(letter) for letter in "sxyzc" if letter in letters])
    return values if "c" in letters else values[..., None]


def _check_orientation(name: str, values: np.ndarray, letters: str, rivals: Sequence[str]) -> None:
    """Raise if the samples may as well be last. Samples have similar centroids, and single nodes do not."""
    rival = next((other for other in rivals if other.endswith("s") and other.find("c") == letters.find("c")), None)
    if not (rival and letters.startswith("s") and len(letters) == 2 + ("c" in letters)):
        return
    filled = np.nan_to_num(values)
    if "c" in letters:
        is_ambiguous = not 10 * filled.mean(-1).var(0).sum() < filled.mean(0).var(-1).sum()
    else:
        is_ambiguous = filled.var(0).mean() > 10 * filled.var(-1).mean()
    if is_ambiguous:
        cause = f"{name}: in coordinates of shape {values.shape}, the samples may be on the last axis or the first"
        raise AmbiguousAxesError(cause, {name: rival}, {name: letters})


def parse_grid_lines(arrays: Mapping[str, LabelledArray | None], shape: tuple[int, ...]) -> Coordinates:
    """Read the position array of each axis of a grid of `shape`, or None for an axis without one."""
    lines: list[np.ndarray | None] = []
    dimensions, units = [], []
    for name, array in arrays.items():
        dimension = Dimension() if array is None else array.dimensions[-1]
        line = None if array is None else _load_positions(name, array).astype(float).squeeze()
        if line is not None:
            line = np.atleast_1d(line[0] if line.ndim == 2 and (line == line[0]).all() else line)
            line = np.unwrap(line, period=dimension.period) if dimension.period and not is_grid_line(line) else line
            if np.isnan(line).any():
                raise ValueError(f"{name}: the positions along a grid axis must not be NaN or differ in number")
        lines.append(line)
        dimensions.append(dimension)
        units.append("" if array is None else array.units)
    names = tuple(name for name, array in arrays.items() if array is not None)
    grid = Coordinates(names, shape, tuple(lines), units=tuple(units), dimensions=tuple(dimensions))
    if all(line is None or (line.ndim == 1 and is_grid_line(line)) for line in lines):
        return grid
    # Lines that are unsorted, or that differ by sample, are a cloud.
    filled = [np.linspace(0, 1, size) if line is None else line for line, size in zip(lines, shape, strict=True)]
    spread = [
        line.reshape(-1, *(n if i == axis else 1 for i, n in enumerate(shape))) for axis, line in enumerate(filled)
    ]
    cloud = np.stack(np.broadcast_arrays(*spread), -1)
    return replace(grid, lines=(), cloud=cloud.reshape(len(cloud), -1, len(shape))).simplify()


def _find_line_sizes(
    arrays: Sequence[LabelledArray], values: Sequence[np.ndarray], expected: Expectation
) -> tuple[int, ...] | None:
    """Return the grid's shape, if each array holds the positions along one axis."""
    if any(array.find_axis("point") is not None for array in arrays):
        return None
    kinds = [[d.kind for d in array.dimensions if d.kind != "sample"] for array in arrays]
    if all(kind in (["grid"], ["time"]) for kind in kinds):
        return tuple(array.shape[-1] for array in arrays)
    lines = [line.squeeze() for line in values]
    lines = [line[0] if line.ndim == 2 and (line == line[0]).all() else line for line in lines]
    if len(lines) < 2 or not all(line.ndim == 1 and is_grid_line(line) for line in lines):
        return None
    shape = tuple(map(len, lines))
    if expected.match_arrays(shape, None) or len(set(shape)) > 1:
        return shape
    return None if expected.match_arrays(shape[:1], None) or len(expected.trained_shape) <= 1 else shape


def parse_coordinates(
    arrays: Mapping[str, LabelledArray],
    expected: Expectation,
    stated: Mapping[str, str],
    dimension_order: Sequence[str] = (),
) -> Coordinates:
    """Read one array of positions, or one for each coordinate.

    Args:
        arrays: The arrays, by name.
        expected: What the shapes of the other arrays allow.
        stated: Axis letters by array name, from the user or a standard layout.
        dimension_order: The order of the named dimensions in the arrays that lie on the points.
    """
    (name, first), *_ = arrays.items()
    values = [_load_positions(*item) for item in arrays.items()]
    letters = next((stated[name] for name in arrays if name in stated), None)
    if not letters and len(arrays) <= MAX_DIM and (shape := _find_line_sizes(list(arrays.values()), values, expected)):
        return parse_grid_lines(arrays, shape)
    if letters and (len(letters) != first.ndim or len(set(letters) & set("sxyzc")) != first.ndim):
        raise ValueError(f"{name}: the axes {letters!r} do not describe the shape {first.shape}")
    labelled = [letters or _spell_labels(array, dimension_order) for array in arrays.values()]
    if not all(labelled):
        scores = {
            option: expected.score(option, first.shape, len(arrays))
            for option in _enumerate_letters(first.shape, len(arrays) > 1)
        }
        if scores and all(part.shape == first.shape for part in values):
            best = max(scores, key=scores.__getitem__)
            _check_orientation(name, values[0], best, [other for other, s in scores.items() if s[0] and s[2]])
            labelled = [best] * len(arrays)
    arranged = [_arrange(part, axes) for part, axes in zip(values, labelled, strict=True) if axes]
    if len(arranged) < len(arrays) or sum(part.shape[-1] for part in arranged) > MAX_DIM:
        shapes = " and ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"{shapes}: expected coordinates of shape ([samples,] points, dim), with dim up to {MAX_DIM}")
    cloud = arranged[0] if len(arranged) == 1 else np.concatenate(np.broadcast_arrays(*arranged), -1)
    has_samples = any("s" in (axes or "") for axes in labelled)
    shape, dim = cloud.shape[has_samples:-1], cloud.shape[-1]
    cloud = cloud.reshape(*cloud.shape[:has_samples], -1, dim)
    is_nan = np.isnan(cloud)
    if (is_nan.any(-1) != is_nan.all(-1)).any():
        raise ValueError(f"{name}: a point has NaN among its coordinates, where padding would have only NaN")
    if (is_empty := is_nan.all((-1, -2))).any():
        raise ValueError(f"{name}: sample {is_empty.argmax()} has no points")
    units = tuple(array.units for array in arrays.values()) if len(arrays) > 1 else first.component_units
    return Coordinates(
        tuple(arrays),
        shape,
        cloud=cloud,
        units=units or (first.units,) * dim,
        weights=first.weights,
        meshes=first.meshes,
        association=first.association,
        lengths=first.lengths,
    ).simplify()
