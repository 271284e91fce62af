"""Choose the sample axis of all the arrays of a fit together, and from it their layouts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from flowop.data.axes.letters import choose_letters, find_point_axes, find_time_axes
from flowop.data.axes.query import MAX_DEFAULT_CHANNELS, AmbiguousAxesError, AxisQuery, SingleRecordError
from flowop.data.layout import AXIS_ORDER, GRID_LETTERS, UNUSED_AXIS, Layout
from flowop.data.statistics import RELATED
from flowop.messages import format_names, format_option

MAX_AXES = 8
SMOOTH = 0.1
"""The roughness below which an axis is as smooth as a grid's."""

SampleAxes = list[int]
"""One reading: the sample axis of each array."""


def parse_axes(entries: Iterable[str], names: Sequence[str]) -> dict[str, str]:
    """Return the letters that the `axes` option gives each of `names`. The empty name holds those for all others."""
    letters = {name: axes.replace("p", "x") for name, _, axes in (entry.rpartition("=") for entry in entries)}
    for name in letters.keys() - {"", *names}:
        raise ValueError(f"{format_option('axes')}: no array is called {name}: the arrays are {format_names(names)}")
    return letters


def _find_mismatch(query: AxisQuery, axes: str) -> str | None:
    """Return why these letters cannot describe the array."""
    used = axes.replace(UNUSED_AXIS, "")
    if len(axes) != len(query.shape) or "s" not in used or len(set(used) & set(AXIS_ORDER)) != len(used):
        return (
            f"the axes {axes!r} do not describe the shape {query.shape}: give a different letter for each axis, "
            "with s for samples, t for time, x y z for the grid or p for points, and c for channels"
        )
    if ("t" in axes) != query.has_time:
        return f"the axes {axes!r} " + ("lack t, for time" if query.has_time else "hold t, but it is not a trajectory")
    point_shape = Layout(axes, 1, "").get_point_shape(query.shape)
    if query.point_shape and point_shape and point_shape != query.point_shape:
        return f"the axes {axes!r} give it {point_shape} points, but the coordinates have {query.point_shape}"
    return None


def _assign_stated_letters(queries: Sequence[AxisQuery], stated: Mapping[str, str]) -> list[str | None]:
    """Letters without a name apply to the arrays that they can describe, and must describe at least one."""
    assigned, mismatches = [], []
    for query in queries:
        axes = stated.get(query.name, stated.get(""))
        if axes is not None and query.name not in stated and len(axes) == query.array.ndim + 1:
            axes = axes.replace("c", "")
        mismatches.append(None if axes is None else _find_mismatch(query, axes))
        assigned.append(None if mismatches[-1] else axes)
    is_unused = all(mismatch for query, mismatch in zip(queries, mismatches, strict=True) if query.name not in stated)
    for query, mismatch in zip(queries, mismatches, strict=True):
        if mismatch and (is_unused or query.name in stated):
            raise ValueError(f"{query.name}: {mismatch}")
    return assigned


def _score_sample_axes(query: AxisQuery, letters: str | None) -> dict[int, int]:
    """Return the axes that could hold the samples, the default first, each with how many known sizes it leaves."""
    array, labelled = query.array, query.array.find_axis("sample")
    if letters:
        return {letters.index("s"): 0}
    # A table's rows are its samples, unless only its columns agree with the other arrays.
    is_plain_table = array.is_plain_table
    if labelled is not None and not is_plain_table:
        return {labelled: 0}
    free_axes = [axis for axis, dimension in enumerate(array.dimensions) if dimension.kind is None or is_plain_table]
    if not free_axes:
        raise SingleRecordError(query.name, array)
    long_axes = [axis for axis in free_axes if query.shape[axis] > 1]
    if not query.point_shape:
        long_axes = long_axes[:2] if query.shape[0] in query.frame_counts else long_axes[:1] + long_axes[-1:]
    return {
        axis: bool(find_point_axes(query, [other for other in range(array.ndim) if other != axis]))
        + bool(query.frame_counts and find_time_axes(query, axis))
        for axis in [free_axes[0], *long_axes]
    }


class _SampleAxisSearch:
    def __init__(self, queries: Sequence[AxisQuery], stated: Mapping[str, str]) -> None:
        for query in queries:
            if query.array.ndim > MAX_AXES:
                raise ValueError(f"{query.name}: it has {query.array.ndim} axes, expected at most {MAX_AXES}")
        self.queries, self.letters = queries, _assign_stated_letters(queries, stated)
        self.scores = list(map(_score_sample_axes, queries, self.letters, strict=True))
        self.default = [next(iter(scores)) for scores in self.scores]

    def find_counts(self) -> set[int]:
        sizes = [{query.shape[axis] for axis in axes} for query, axes in zip(self.queries, self.scores, strict=True)]
        return set.intersection(*sizes) if sizes else set()

    def find_consistent_readings(self, sample_count: int | None) -> list[SampleAxes]:
        """Return the readings that give all arrays one number of samples, and agree best with the known sizes."""
        counts = self.find_counts()
        readings = [
            [
                max((axis for axis in scores if query.shape[axis] == count), key=scores.__getitem__)
                for query, scores in zip(self.queries, self.scores, strict=True)
            ]
            for count in sorted(counts & {sample_count} or counts)
        ]
        totals = [sum(scores[axis] for scores, axis in zip(self.scores, r, strict=True)) for r in readings]
        return [reading for reading, total in zip(readings, totals, strict=True) if total == max(totals)]

    def find_moves(self, reading: SampleAxes) -> list[tuple[int, int]]:
        return [(index, axis) for index, axis in enumerate(reading) if axis != self.default[index]]

    def is_forced(self, index: int, axis: int) -> bool:
        default = self.default[index]
        return self.queries[index].shape[default] == 1 or self.scores[index][axis] > self.scores[index][default]

    def is_supported(self, moves: Sequence[tuple[int, int]]) -> bool:
        """Whether the values look like samples along each new axis, and like a function along a default one."""
        statistics = [(self.queries[index].statistics, axis, self.default[index]) for index, axis in moves]
        if any(values.compute_roughness(axis) < RELATED for values, axis, _ in statistics):
            return False
        return any(values.prefers_sample_axis(axis, default) for values, axis, default in statistics)

    def is_contradicted(self, reading: SampleAxes) -> bool:
        return any(
            not self.is_forced(index, axis)
            and self.queries[index].statistics.prefers_sample_axis(self.default[index], axis)
            for index, axis in self.find_moves(reading)
        )

    def is_anchored(self, reading: SampleAxes) -> bool:
        """Whether some array leaves no doubt about the number of samples."""
        return any(axis == self.default[index] or self.is_forced(index, axis) for index, axis in enumerate(reading))

    def spell(self, reading: SampleAxes, indices: Iterable[int] | None = None) -> dict[str, str]:
        indices = range(len(reading)) if indices is None else indices
        return {self.queries[i].name: choose_letters(self.queries[i], reading[i]).letters for i in indices}

    def transpose_square_arrays(self, reading: SampleAxes) -> SampleAxes:
        """Return the reading with another axis of the same size, wherever the values prefer that."""
        result = list(reading)
        for index, (query, scores) in enumerate(zip(self.queries, self.scores, strict=True)):
            for axis in scores.keys() - {0} if reading[index] == 0 else ():
                is_equivalent = query.shape[axis] == query.shape[0] and scores[axis] == scores[0]
                if is_equivalent and query.statistics.prefers_sample_axis(axis, 0):
                    result[index] = axis
        return result

    def choose(self, sample_count: int | None = None) -> SampleAxes:
        """The shapes choose the reading. The values can only raise an error."""
        readings, chosen = self.find_consistent_readings(sample_count), self.default
        if self.default not in readings:
            plausible = [reading for reading in readings if not self.is_contradicted(reading)]
            suggestions = plausible or [reading for reading in readings if self.is_anchored(reading)]
            if not suggestions:
                return self.default
            chosen = suggestions[0]
            is_certain = sample_count or self.is_anchored(chosen) or self.is_supported(self.find_moves(chosen))
            if len(readings) > 1 or not plausible or not is_certain:
                shapes = " and ".join(f"{query.name} {query.shape}" for query in self.queries)
                cause = f"{shapes} hold different numbers of samples, unless these are not on the first axis"
                raise AmbiguousAxesError(cause, *map(self.spell, suggestions[:2]))
        for rival in [*readings, self.transpose_square_arrays(chosen)]:
            moves = [(index, axis) for index, axis in self.find_moves(rival) if axis != chosen[index]]
            if moves and self.is_supported(moves):
                (first, axis), changed = moves[0], [index for index, _ in moves]
                cause = (
                    f"{self.queries[first].name}: the values are smooth along axis 0 and uncorrelated along axis {axis}"
                )
                raise AmbiguousAxesError(
                    f"{cause}, so that may hold the samples", self.spell(rival, changed), self.spell(chosen, changed)
                )
        self.check_single_record(chosen)
        return chosen

    def check_single_record(self, reading: SampleAxes) -> None:
        """With time first, the next axis holds samples only if its entries are unrelated: else it is space."""
        for index, (query, axis) in enumerate(zip(self.queries, reading, strict=True)):
            is_assumed = not self.letters[index] and query.array.dimensions[axis].kind != "sample"
            if not (is_assumed and query.has_time and axis and find_time_axes(query, axis)[:1] == [0]):
                continue
            is_alone = all(other.has_time for other in self.queries)
            if is_alone and not query.statistics.compute_roughness(axis) > RELATED:
                cause = f"{query.name}: with time first, {query.shape} looks like one record with no sample axis"
                raise AmbiguousAxesError(f"{cause}; if it has one", self.spell(reading, [index]))


def find_sample_counts(queries: Sequence[AxisQuery], stated: Mapping[str, str]) -> set[int]:
    """Return the numbers of samples that the shapes of all these arrays allow."""
    return _SampleAxisSearch(queries, stated).find_counts()


def check_sorted_samples(queries: Sequence[AxisQuery], stated: Mapping[str, str]) -> None:
    """Sorted samples look like a grid, so a smooth first axis proves nothing if the last could hold them too."""
    search = _SampleAxisSearch(queries, stated)
    last_axes, last_sizes = [query.array.ndim - 1 for query in queries], {query.shape[-1] for query in queries}
    if not all(last_axes) or len(last_sizes) != 1 or min(last_sizes) <= MAX_DEFAULT_CHANNELS or any(search.choose()):
        return
    for query, scores, axis in zip(queries, search.scores, last_axes, strict=True):
        has_square_grid = query.shape[0] != query.shape[-2] == query.shape[-1]
        if has_square_grid or query.array.table or scores.get(axis, -1) < scores[0]:
            return
        if not query.statistics.compute_roughness(0) < SMOOTH:
            return
    cause = f"{queries[0].name}: the values are smooth along axis 0, as in a sweep, so the samples may be first or last"
    raise AmbiguousAxesError(cause, search.spell(search.default), search.spell(last_axes))


def _choose_dtype(dtype: np.dtype) -> str:
    if dtype.kind == "c":
        return "complex64" if np.can_cast(dtype, np.complex64) else "complex128"
    return "float32" if np.can_cast(dtype, np.float32) else "float64"


def infer_layouts(
    queries: Sequence[AxisQuery], stated: Mapping[str, str], sample_count: int | None = None
) -> list[Layout]:
    """Return the layouts of all the arrays of one fit: as `stated`, or else the one reading that they allow."""
    search, layouts = _SampleAxisSearch(queries, stated), []
    for query, letters, sample_axis in zip(queries, search.letters, search.choose(sample_count), strict=True):
        if letters is None:
            letters, ambiguity, alternative = choose_letters(query, sample_axis)
            if ambiguity:
                alternatives = {query.name: alternative} if alternative else None
                raise AmbiguousAxesError(f"{query.name}: {ambiguity}", {query.name: letters}, alternatives)
        channels = query.shape[letters.index("c")] if "c" in letters else 1
        layouts.append(Layout(letters, channels, _choose_dtype(query.array.values.dtype)))

    # Arrays on the same named dimensions give each the same letter, in whatever order they hold them.
    letters_by_grid: dict[frozenset[str], dict[str, str]] = {}
    for index in sorted(range(len(queries)), key=lambda index: search.letters[index] is None):
        pairs = list(zip(queries[index].array.dimension_names, layouts[index].axes, strict=True))
        grid = {name: letter for name, letter in pairs if name and letter in GRID_LETTERS}
        if grid and len(grid) == layouts[index].dim:
            reference = letters_by_grid.setdefault(frozenset(grid), grid)
            if search.letters[index] is None:
                layouts[index] = replace(layouts[index], axes="".join(reference.get(*pair) for pair in pairs))
    return layouts
