"""Gather the arrays of several files or groups along a sample axis."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from flowop.data.labelled import Dimension, LabelledArray, LabelledArrays
from flowop.data.lazy import concatenate
from flowop.data.statistics import RELATED, AxisStatistics
from flowop.io.catalog import TIME_NAMES, Catalog
from flowop.io.collection.matching import are_close, match_members
from flowop.io.collection.members import Block, Case, Member, Request, get_split, reject_array
from flowop.io.layouts import find_layout
from flowop.messages import format_option

MIN_SAMPLE_FILES = 10
"""Fewer files of smooth values may as well be batches from a sweep."""
MAX_COMPARED_VALUES = 2**22
MAX_GATHERED_COLUMNS = 64
SAMPLE = Dimension("sample")


def _has_sample_label(array: LabelledArray) -> bool:
    """A table's rows are labelled as samples by convention only, unless they have names or there is just one."""
    axis = array.find_axis("sample")
    return axis is not None and bool(not array.table or array.dimensions[axis].labels or array.shape[axis] == 1)


def _get_largest(member: Member) -> LabelledArray | None:
    arrays = [array for array in member.arrays.values() if array.is_numeric]
    return max(arrays, key=lambda array: (array.size, array.values.dtype.kind == "f"), default=None)


def _infer_batch_axis(member: Member, largest: LabelledArray, each: str | None, is_many: bool) -> int | None:
    """Decide from the shapes and values of unlabelled arrays."""
    if largest.ndim < 2 or (largest.ndim == 2 and largest.shape[1] <= 4):
        return 0 if each and largest.ndim else None
    statistics, last = AxisStatistics(largest.values), largest.ndim - 1
    if each:
        return -1 if statistics.prefers_sample_axis(last, 0) else 0
    times = [array for name, array in member.arrays.items() if name.rpartition("/")[2] in TIME_NAMES]
    if any(array.size == largest.shape[0] > 1 for array in times):
        return None
    if largest.shape[0] == 1 or any(statistics.prefers_sample_axis(0, axis) for axis in (1, last)):
        return 0
    if statistics.compute_roughness(0) < RELATED and is_many and not statistics.prefers_sample_axis(last, 0):
        return None
    choices = f"{format_option('each', 'sample')} or {format_option('each', 'batch')}"
    raise ValueError(f"each file or group could hold one sample {largest.shape} or several: give {choices}")


def find_batch_axis(member: Member, request: Request, is_many: bool) -> int | None:
    """Return the axis of unlabelled arrays along which a member holds a batch, or None if it is one sample."""
    each, largest = request.options.each, _get_largest(member)
    if member.kind == "parameters":
        return 0 if any(array.table for array in member.arrays.values()) else None
    if member.has_groups:
        return 0
    if each == "sample" or largest is None or member.kind in ("mesh", "geometry"):
        return None
    if any(_has_sample_label(array) for array in member.arrays.values()):
        return 0
    if not each:
        if largest.ndim and largest.dimensions[0].kind not in (None, "sample"):
            return None
        ranks = [(array, request.get_rank(name)) for name, array in member.arrays.items() if array.is_numeric]
        if known := [(array.size, array.ndim > rank) for array, rank in ranks if rank is not None]:
            if not max(known)[1]:
                return None
            each = "batch"
        elif (layout := find_layout(Catalog(member.arrays))) and layout.title in ("PDEBench", "DeepXDE"):
            is_group = "grid/t" in member.arrays and largest.shape[0] == member.arrays["grid/t"].size
            is_one_function = layout.title == "DeepXDE" and member.arrays[layout.options.input[0]].ndim < 2
            return None if is_group or is_one_function else 0
    return _infer_batch_axis(member, largest, each, is_many)


def are_identical(arrays: Sequence[LabelledArray]) -> bool:
    first = arrays[0]
    if any(array.shape != first.shape or array.error for array in arrays):
        return False
    values = first.load()
    return all(array.values is first.values or are_close(array.load(), values) for array in arrays[1:])


def _find_uneven_axis(arrays: Sequence[LabelledArray], axis: int, labels: Sequence[str]) -> int | None:
    """Return the one axis besides `axis` along which the arrays differ in size. Raise if they cannot be joined."""
    first, uneven_axes = arrays[0], set[int]()
    for label, array in zip(labels, arrays, strict=True):
        if array.ndim == first.ndim:
            uneven_axes |= {other for other in range(first.ndim) if array.shape[other] != first.shape[other]} - {axis}
        has_uneven_components = any(first.dimensions[other].kind == "component" for other in uneven_axes)
        is_paddable = not uneven_axes or (len(uneven_axes) == 1 and first.is_numeric and not has_uneven_components)
        if array.is_numeric != first.is_numeric:
            raise ValueError(f"it holds numbers in only one of {labels[0]} and {label}")
        if array.ndim != first.ndim or not is_paddable:
            found, expected = (entry.shape[:axis] + entry.shape[axis + 1 :] for entry in (array, first))
            raise ValueError(f"a sample has the shape {found} in {label}, expected {expected} as in {labels[0]}")
    return next(iter(uneven_axes), None)


def concatenate_arrays(arrays: Sequence[LabelledArray], axis: int, labels: Sequence[str]) -> LabelledArray:
    """Join the arrays of the members `labels` along `axis`. They may differ along one other, which is padded."""
    uneven_axis = _find_uneven_axis(arrays, axis, labels)
    parts = [array.values for array in arrays]
    lengths = [length for array in arrays for length in array.lengths]
    if uneven_axis is not None:
        runs = (array.lengths or [array.shape[uneven_axis]] * array.shape[axis] for array in arrays)
        lengths = list(chain.from_iterable(runs))
        size = max(lengths)
        parts = [part.pad(uneven_axis, size) for part in parts]
    elif lengths:
        lengths = list(chain.from_iterable(array.lengths or [max(lengths)] * array.shape[axis] for array in arrays))
    meshes = tuple(mesh for array in arrays for mesh in array.meshes)
    units = next((array.units for array in arrays if array.units), "")
    values = concatenate(parts, axis)
    return replace(arrays[0], values=values, lengths=tuple(lengths), meshes=meshes, units=units, weights=None)


def _is_increasing(array: LabelledArray) -> bool:
    is_vector = array.is_numeric and array.size == max(array.shape, default=0) > 1
    return is_vector and bool((np.diff(array.load().real.astype(float).ravel()) > 0).all())


def _add_sample_axis(array: LabelledArray, count: int) -> LabelledArray:
    axis = array.find_axis("sample")
    return (array if axis is None else array.relabel(axis, kind=None)).insert_axis(0, SAMPLE, count)


class _Series:
    """Gathers one array at a time from members whose arrays have been matched."""

    def __init__(self, members: Sequence[Member], request: Request, batch_axis: int | None) -> None:
        self.members, self.request, self.batch_axis = members, request, batch_axis
        self.labels = [
            member.path.name if member.path and "/" not in member.label else member.label for member in members
        ]
        self.coordinate_names = Catalog(members[0].arrays).coordinate_names
        self.is_labelled = any(map(_has_sample_label, members[0].arrays.values()))
        self.counts = [self._count_samples(member) for member in members]

    def _get_sample_axis(self, array: LabelledArray) -> int | None:
        if self.batch_axis is None or not array.ndim:
            return None
        axis = array.find_axis("sample")
        if axis is None and not (self.is_labelled and (array.dimensions[0].name or array.dimensions[0].kind)):
            return self.batch_axis % array.ndim
        return axis

    def _count_samples(self, member: Member) -> int:
        labelled = [array for array in member.arrays.values() if _has_sample_label(array)]
        largest = max(labelled, key=lambda array: array.size, default=None) or _get_largest(member)
        axis = self._get_sample_axis(largest) if largest else None
        return 1 if largest is None or axis is None else largest.shape[axis]

    def list_cases(self) -> list[Case]:
        """Name a sample by its file, or in a batch by its label, if that is unique."""
        pairs = list(zip(self.members, self.counts, strict=True))
        if self.batch_axis is None or self.members[0].kind == "parameters":
            return [Case(member.label, member) for member in self.members]
        labelled = [Case(name, member) for member in self.members for name in list_sample_labels(member.arrays)]
        if len({case.name for case in labelled}) == len(labelled) == sum(self.counts):
            return labelled
        return [
            Case(member.label + f"[{index}]" * (count > 1), member) for member, count in pairs for index in range(count)
        ]

    def _is_shared(self, name: str, arrays: Sequence[LabelledArray], has_sample_axis: bool) -> bool:
        """Coordinates, and the constants beside a batch, get no sample axis if they are the same in every member."""
        first = arrays[0]
        if has_sample_axis and first.find_axis("sample") is not None:
            return False
        if name in self.coordinate_names:
            return are_identical(arrays)
        if first.size > MAX_COMPARED_VALUES or len(arrays) < 2:
            return False
        if self.batch_axis is not None:
            return (not has_sample_axis or (first.ndim == 1 and _is_increasing(first))) and are_identical(arrays)
        is_axis = (
            re.fullmatch(r"(.*/)?(?i:[xyzt](-coordinate)?|times?)", name) and name not in self.request.variable_names
        )
        return bool(is_axis) and first.ndim == 1 and _is_increasing(first) and are_identical(arrays)

    def gather_array(self, name: str) -> LabelledArray:
        for label, member in zip(self.labels, self.members, strict=True):
            if name not in member.arrays:
                raise ValueError(f"it is missing from {label}")
            if member.arrays[name].error:
                raise ValueError(f"in {label}, {member.arrays[name].error}")
        arrays = [member.arrays[name] for member in self.members]
        axis = self._get_sample_axis(arrays[0])
        has_sample_axis = axis is not None and all(
            array.ndim > axis and array.shape[axis] == count for array, count in zip(arrays, self.counts, strict=True)
        )
        if self._is_shared(name, arrays, has_sample_axis):
            return arrays[0]
        if axis is None or not has_sample_axis:
            axis, arrays = 0, [_add_sample_axis(array, count) for array, count in zip(arrays, self.counts, strict=True)]
        gathered = concatenate_arrays(arrays, axis, self.labels)
        return gathered.relabel(axis, kind="sample", coordinate="")


def list_sample_labels(arrays: LabelledArrays) -> tuple[str, ...]:
    """Return the names of the samples of the largest array that has some."""
    dimensions = [(array.size, entry) for array in arrays.values() for entry in array.dimensions]
    named = [(size, entry.labels) for size, entry in dimensions if entry.kind == "sample" and entry.labels]
    return max(named, key=lambda entry: entry[0], default=(0, ()))[1]


def _resolve_varying_grids(arrays: LabelledArrays, series: _Series) -> LabelledArrays:
    """A single axis whose positions differ between members becomes points. Several are no common grid."""
    resolved = dict(arrays)
    for name, array in arrays.items():
        grid = [(axis, entry.coordinate) for axis, entry in enumerate(array.dimensions) if entry.kind == "grid"]
        for axis, coordinate in grid:
            positions = arrays.get(coordinate) if coordinate else None
            if positions is None or (positions.find_axis("sample") is None and not positions.error):
                continue
            if len(grid) == 1 and not positions.error:
                coordinates = () if name == coordinate else (coordinate,)
                resolved[name] = replace(array.relabel(axis, kind="point", coordinate=""), coordinates=coordinates)
                continue
            first, *others = (member.arrays.get(coordinate) for member in series.members)
            differs = [first is None or other is None or not are_identical([first, other]) for other in others]
            label = series.labels[1 + int(np.argmax(differs))] if others else series.labels[0]
            error = f"its coordinate {coordinate} in {label} differs from that in {series.labels[0]}, expected one grid"
            resolved[name] = reject_array(array, error)
    return resolved


def _drop_unused_columns(member: Member, request: Request) -> Member:
    """Gathering each column of many wide tables would take long, and only a range of columns needs them."""
    columns = {name for name, array in member.arrays.items() if array.hidden and array.column_index is not None}
    if len(columns) <= MAX_GATHERED_COLUMNS or any(":" in name for name in request.names):
        return member
    unused = columns - request.names
    return replace(member, arrays={name: array for name, array in member.arrays.items() if name not in unused})


def stack_members(name: str, members: Sequence[Member], request: Request, *, are_groups: bool = False) -> Block:
    """Return a block with one array for each name. An array that cannot be gathered raises its error on use."""
    members = [_drop_unused_columns(member, request) for member in members]
    examples = {key: array for member in members for key, array in member.arrays.items()}
    try:
        if not request.options.each and {"tra", "tes"} <= {get_split(member.label) for member in members}:
            choices = f"{format_option('test')}, or join them with {format_option('each', 'batch')}"
            raise ValueError(f"it is in both training and test files: give the latter with {choices}")
        members = match_members(members)
        named_arrays = {key or name: array for key, array in members[0].arrays.items()}
        is_many = are_groups or len(members) >= MIN_SAMPLE_FILES
        series = _Series(members, request, find_batch_axis(replace(members[0], arrays=named_arrays), request, is_many))
    except ValueError as error:
        return Block(name, examples, members, is_series=True).reject(str(error))
    cases, arrays = series.list_cases(), {}
    labels = tuple(case.name for case in cases)
    for key in dict.fromkeys(key for member in members for key in member.arrays):
        try:
            array = series.gather_array(key)
        except ValueError as error:
            array = reject_array(replace(examples[key], error=""), str(error))
        axis = array.find_axis("sample")
        arrays[key] = array if axis is None else array.relabel(axis, labels=labels)
    return Block(name, _resolve_varying_grids(arrays, series), members, cases, is_series=True)
