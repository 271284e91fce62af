"""Stack the mesh files of a time series, which has a file for each frame, into one record."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from flowop.data.labelled import Dimension, LabelledArray
from flowop.io.catalog import Catalog
from flowop.io.collection.members import Member, Request, reject_array
from flowop.io.collection.names import split_numbers
from flowop.io.collection.stacking import are_identical, concatenate_arrays

TIME_FIELDS = ("TimeValue", "TIME")


def _read_times(members: Sequence[Member]) -> np.ndarray | None:
    for name in TIME_FIELDS:
        arrays = [member.arrays.get(name) for member in members]
        times = [array.load().item() for array in arrays if array and array.is_numeric and array.size == 1]
        if len(times) == len(members):
            return np.array(times, float)
    return None


def _are_frames(members: Sequence[Member], times: np.ndarray | None, request: Request) -> bool:
    """Steady results have a time too, the last iteration: so naming an input or an output keeps them as samples."""
    options = request.options
    if len(members) < 2 or options.each == "sample" or options.input or options.output:
        return False
    if request.sample_ranks:
        catalog = Catalog(members[0].arrays)
        fields = [
            (catalog.arrays[full], rank)
            for name, rank in request.sample_ranks.items()
            for full in catalog.find_names(name)
        ]
        has_time_axis = any(array.coordinates and (rank is None or rank > array.ndim) for array, rank in fields)
        return times is not None and has_time_axis
    is_one_mesh = len({member.arrays["points"].shape for member in members}) == 1
    return bool(options.trajectory) or (is_one_mesh and times is not None and bool((np.diff(times) > 0).all()))


def _stack_array(name: str, members: Sequence[Member], time: Dimension) -> LabelledArray:
    first = next(member.arrays[name] for member in members if name in member.arrays)
    for member in members:
        if name not in member.arrays:
            return reject_array(first, f"it is missing from the frame {member.label}")
        if member.arrays[name].shape != first.shape:
            return reject_array(
                first, f"its size changes in the frame {member.label}, expected one mesh for all frames"
            )
    frames = [member.arrays[name] for member in members]
    if not first.is_numeric or (not first.coordinates and are_identical(frames)):
        return first
    stacked = concatenate_arrays([frame.insert_axis(0, time) for frame in frames], 0, [m.label for m in members])
    return replace(stacked, meshes=first.meshes)


def _stack_frames(label: str, members: Sequence[Member], times: np.ndarray | None) -> Member:
    time = Dimension("time", "time", "" if times is None else "time")
    if times is not None:
        if len(set(times)) < len(times):
            raise ValueError(
                f"{members[0].path}: several files of its series have the same time, expected one frame a file"
            )
        members = [members[index] for index in np.argsort(times)]
    names = dict.fromkeys(name for member in members for name in member.arrays)
    arrays = {name: _stack_array(name, members, time) for name in names}
    if times is not None:
        arrays["time"] = LabelledArray.from_array(np.sort(times), time)
    return replace(members[0], label=label, arrays=arrays)


def merge_frames(members: Sequence[Member], request: Request) -> list[Member]:
    """Replace the meshes whose names differ only in their last number by one record, if they are frames."""
    groups: dict[object, list[Member]] = defaultdict(list)
    for member in members:
        tokens = split_numbers(member.label)
        is_steady = member.kind == "mesh" and all(array.find_axis("time") is None for array in member.arrays.values())
        key = (*tokens[:-2], tokens[-1], member.suffix) if is_steady and len(tokens) > 1 else id(member)
        groups[key].append(member)
    merged = []
    for group in groups.values():
        times = _read_times(group)
        if _are_frames(group, times, request):
            label = re.sub(r"[_\-. ]*[-+]?\d[\d.]*(?:[eE][-+]?\d+)?(?=\D*$)", "", group[0].label).strip("/")
            merged.append(_stack_frames(label or "frames", group, times))
        else:
            merged += group
    return merged
