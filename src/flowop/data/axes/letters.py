"""The letters of one array's axes, once its sample axis is known."""

import re
from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

from flowop.data.axes.query import MAX_DEFAULT_CHANNELS, AxisQuery
from flowop.data.labelled import Dimension
from flowop.data.layout import GRID_LETTERS, UNUSED_AXIS
from flowop.data.units import split_header
from flowop.messages import format_option, format_shape

MAX_AMBIGUOUS_CHANNELS = 16


class LetterChoice(NamedTuple):
    letters: str
    ambiguity: str = ""
    """Why the letters are only a guess."""
    alternative: str = ""
    """The letters if the guess is wrong."""


def find_label_stems(labels: Sequence[str]) -> set[str]:
    """Return column headers without their numbers. The columns of one field share a single stem."""
    return {re.sub(r"[-+]?\d*\.?\d+(e[-+]?\d+)?", "", split_header(label)[0], flags=re.I) for label in labels}


def _is_component_axis(dimension: Dimension) -> bool:
    if dimension.kind or not dimension.labels:
        return dimension.kind == "component"
    return not dimension.is_columns or len(find_label_stems(dimension.labels)) > 1


def _is_spatial_axis(dimension: Dimension, size: int) -> bool:
    has_positions = bool(dimension.coordinate) and size > MAX_DEFAULT_CHANNELS
    return dimension.kind in ("grid", "point", "time") or (dimension.kind is None and has_positions)


def find_point_axes(query: AxisQuery, free_axes: Sequence[int]) -> tuple[int, ...]:
    """Return the first of `free_axes` that have the points' sizes, or none."""
    usable = [axis for axis in free_axes if query.array.dimensions[axis].kind != "component"]
    choices = permutations(usable, len(query.point_shape or ()))
    return next((axes for axes in choices if tuple(query.shape[axis] for axis in axes) == query.point_shape), ())


def find_time_axes(query: AxisQuery, sample_axis: int) -> list[int]:
    """Return the axes that could be time, likeliest first."""
    if (labelled := query.array.find_axis("time")) is not None:
        return [labelled] * (labelled != sample_axis)
    others = [axis for axis in range(query.array.ndim) if axis != sample_axis]

    def could_be_time(axis: int) -> bool:
        dimension, size = query.array.dimensions[axis], query.shape[axis]
        is_free = dimension.kind is None or dimension.is_columns or query.array.is_plain_table
        return is_free and (size in query.frame_counts if query.frame_counts else size > 1)

    def displaces_points(axis: int) -> bool:
        return not find_point_axes(query, [other for other in others if other != axis])

    candidates = sorted(filter(could_be_time, others), key=displaces_points)
    # A mesh's nodes are not frames, unless the times say that there are as many.
    if not query.frame_counts and find_point_axes(query, others):
        return [axis for axis in candidates if not displaces_points(axis)]
    return candidates


def _spell(shape: Sequence[int], known: dict[int, str]) -> str:
    """Return the letters, where axes that are not `known` become the grid."""
    grid = iter(GRID_LETTERS)
    return "".join(known.get(axis) or (UNUSED_AXIS if n == 1 else next(grid, "c")) for axis, n in enumerate(shape))


def _choose_on_points(query: AxisQuery, known: dict[int, str], free_axes: list[int]) -> LetterChoice:
    known = known | dict(zip(find_point_axes(query, free_axes), GRID_LETTERS, strict=False))
    remaining = [axis for axis in free_axes if axis not in known]
    channel_axes = [axis for axis in remaining if query.shape[axis] > 1] or remaining[-1:]
    if len(channel_axes) > 1:
        raise ValueError(
            f"{query.name}: the shape {query.shape} is not samples, the {format_shape(query.point_shape or ())} points "
            f"and channels: check {format_option('input_points')} and {format_option('output_points')}"
        )
    return LetterChoice(_spell(query.shape, known | dict.fromkeys(channel_axes, "c")))


def _choose_on_grid(query: AxisQuery, sample_axis: int, known: dict[int, str], free_axes: list[int]) -> LetterChoice:
    shape, dimensions = query.shape, query.array.dimensions
    component_axes = [axis for axis in free_axes if _is_component_axis(dimensions[axis])]
    unknown = [a for a in free_axes if a not in component_axes and not _is_spatial_axis(dimensions[a], shape[a])]
    channel_axes = [axis for axis in component_axes if shape[axis] > 1] or component_axes[-1:]
    if not channel_axes and unknown:
        # By convention channels come last, but a dimension with a name may hold them anywhere.
        small = [a for a in unknown if shape[a] <= MAX_DEFAULT_CHANNELS and (a == free_axes[-1] or dimensions[a].name)]
        is_vector = len(free_axes) == 1 and not small and query.statistics.is_uncorrelated(unknown[0], sample_axis)
        channel_axes = unknown if is_vector else [max(small[::-1], key=shape.__getitem__)] if small else []
    if len(channel_axes) > 1:
        raise ValueError(f"{query.name}: the axes {channel_axes} of {shape} all hold components, expected at most one")
    known = known | dict.fromkeys(channel_axes, "c")
    grid_axes = [axis for axis in free_axes if axis not in known and shape[axis] > 1]
    assumed = [axis for axis in grid_axes if axis in unknown]
    has_channels = any(shape[axis] > 1 for axis in channel_axes)

    def spell_with_channels(axis: int) -> str:
        return _spell(shape, {other: letter for other, letter in known.items() if letter != "c"} | {axis: "c"})

    if len(grid_axes) > 3 or any(shape[axis] <= MAX_DEFAULT_CHANNELS for axis in assumed):
        smallest = min(assumed or grid_axes, key=shape.__getitem__)
        letters = _spell(shape, known) if has_channels else spell_with_channels(smallest)
        return LetterChoice(letters, f"the shape {shape} is not samples, up to three grid axes, then channels")
    if len(grid_axes) > 1 and not has_channels and any(shape[axis] <= MAX_AMBIGUOUS_CHANNELS for axis in assumed):
        uncorrelated = [axis for axis in grid_axes if query.statistics.is_uncorrelated(axis, sample_axis)]
        if len(uncorrelated) == 1 and (axis := uncorrelated[0]) in assumed and shape[axis] <= MAX_AMBIGUOUS_CHANNELS:
            ambiguity = f"the values are uncorrelated along axis {axis}, so it may hold channels"
            return LetterChoice(spell_with_channels(axis), ambiguity, _spell(shape, known))
    return LetterChoice(_spell(shape, known))


def _is_time_ambiguous(query: AxisQuery, sample_axis: int, time_axes: list[int]) -> bool:
    sizes = [query.shape[axis] for axis in time_axes]
    if query.point_shape or len(time_axes) == 1:
        return False
    if query.frame_counts:
        return time_axes[0] != (sample_axis == 0)
    # A square grid before one odd axis is how files with time last look.
    return len(sizes) > 2 and len(set(sizes[:-1])) == 1 and MAX_DEFAULT_CHANNELS < sizes[-1] != sizes[0]


def choose_letters(query: AxisQuery, sample_axis: int) -> LetterChoice:
    def choose(known: dict[int, str]) -> LetterChoice:
        free_axes = [axis for axis in range(query.array.ndim) if axis not in known]
        if query.point_shape:
            return _choose_on_points(query, known, free_axes)
        return _choose_on_grid(query, sample_axis, known, free_axes)

    if not query.has_time:
        return choose({sample_axis: "s"})
    time_axes = find_time_axes(query, sample_axis)
    if not time_axes:
        counts = " or ".join(map(str, query.frame_counts))
        raise ValueError(
            f"{query.name}: the shape {query.shape} has no time axis" + f" of {counts} frames" * bool(counts)
        )
    first, last = time_axes[0], time_axes[-1]
    choice = choose({sample_axis: "s", first: "t"})
    if _is_time_ambiguous(query, sample_axis, time_axes):
        ambiguity = f"time could be axis {last} or axis {first}"
        return LetterChoice(choose({sample_axis: "s", last: "t"}).letters, ambiguity, choice.letters)
    if query.point_shape and not query.frame_counts and first == query.array.ndim - 1:
        is_labelled = query.array.dimensions[first].kind == "time"
        if query.shape[first] <= MAX_DEFAULT_CHANNELS and not is_labelled:
            return choice._replace(ambiguity=f"no times are given, and axis {first} may hold components, not frames")
    return choice
