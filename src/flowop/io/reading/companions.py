"""The last steps of every reading: count the samples, and add the times, initial states, masks and groups."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from flowop.data.alignment import match_dimensions, match_positions
from flowop.data.axes import MAX_DEFAULT_CHANNELS
from flowop.data.axes.propagation import align_arrays
from flowop.data.coordinates import Coordinates
from flowop.data.labelled import Dimension, LabelledArray, LabelledArrays
from flowop.data.lazy import concatenate
from flowop.data.options import ReadOptions
from flowop.data.point_rows import PointRows
from flowop.data.reading import Reading, get_side
from flowop.io.catalog import Catalog
from flowop.io.layouts import has_first_frame
from flowop.io.times import find_first_date
from flowop.messages import emit_warning, format_names, format_option, format_shape


def regroup_point_rows(
    catalog: Catalog, options: ReadOptions, arrays: LabelledArrays, is_expected: bool = False
) -> tuple[LabelledArrays, Coordinates, PointRows] | None:
    """Regroup arrays that have one row for each point. Without outputs, repeated inputs must show that they do."""
    inputs, outputs = (
        {name: arrays[name] for name in names if name in arrays} for names in (options.input, options.output)
    )
    points = [catalog[name] for name in options.output_points]
    row_counts = {array.shape[:1] for array in (*arrays.values(), *points)}
    is_narrow = all(
        a.ndim == 1 or (a.ndim == 2 and a.shape[1] <= MAX_DEFAULT_CHANNELS) for a in (*outputs.values(), *points)
    )
    if options.input_points or not (inputs and points and is_narrow) or len(row_counts) > 1:
        return None
    if row_counts.pop() <= (MAX_DEFAULT_CHANNELS,) or any(array.meshes for array in points):
        return None
    rows = PointRows.from_inputs([array.values for array in inputs.values()])
    if not outputs and not is_expected and 2 * len(rows.first_rows) > len(rows.sample_indices):
        return None
    if options.stride:
        raise ValueError(
            f"{format_option('stride', *options.stride)}: data with one row for each point takes no stride"
        )
    regrouped = {name: array.select(0, rows.first_rows) for name, array in inputs.items()}
    for name, array in outputs.items():
        dimensions = Dimension("sample"), Dimension("point"), replace(array.dimensions[-1], kind="component")
        padded = LabelledArray.from_array(rows.gather(array.load()), *dimensions, units=array.units)
        regrouped[name] = padded.drop_axis(2) if padded.shape[2] == 1 else padded
    cloud = np.concatenate([rows.gather(array.load()) for array in points], -1)
    return regrouped, Coordinates(options.output_points, cloud.shape[1:2], cloud=cloud).simplify(), rows


def count_samples(reading: Reading) -> int:
    """Return the number of samples, which every array and every per-sample cloud must have."""
    counts = {
        name: array.shape[reading.variables[name].layout.axes.index("s")] for name, array in reading.arrays.items()
    }
    counts |= {c.name: len(c.get_points()) for c in reading.coordinates.values() if c.is_per_sample}
    counts |= {c.name: len(c.lengths) for c in reading.coordinates.values() if len(c.lengths) > 1}
    first_name, count = next(iter(counts.items()), ("", 1))
    for name, other in counts.items():
        if other != count:
            # In a table of one column, an empty cell is a blank line and a cell of text is a header.
            notes = [f"{name} is {array.note}" for name, array in reading.arrays.items() if array.note]
            raise ValueError("; ".join([f"{name}: it has {other} samples, but {first_name} has {count}", *notes[:4]]))
    return count


def _check_points(reading: Reading) -> None:
    for name, array in reading.arrays.items():
        variable = reading.variables[name]
        coordinates = reading.coordinates.get(get_side(variable.role))
        if array.lengths and len(set(array.lengths)) > 1 and not (coordinates and variable.is_field):
            raise ValueError(f"{name}: the samples do not all have the same shape: give the points of each")
        if not variable.is_field or variable.embedded_shape or name in reading.associations:
            continue
        shape, expected = variable.layout.get_point_shape(array.shape), reading.get_point_shape(get_side(variable.role))
        if coordinates and (array.lengths or coordinates.lengths):
            valid = coordinates.get_valid_mask()
            point_counts = coordinates.lengths or (expected[0] if valid is None else valid.sum(1))
            lengths, point_counts = np.broadcast_arrays(array.lengths or shape[0], point_counts)
            # An array that the user padded is as long as the largest cloud.
            if (differs := lengths != point_counts).any() and (array.lengths or shape != expected):
                index = differs.argmax()
                raise ValueError(
                    f"{name}: sample {index} has {lengths[index]} values, for {point_counts[index]} points"
                )
        if shape != expected:
            other = coordinates.name if coordinates else "the first array"
            raise ValueError(f"{name}: it has {format_shape(shape)} points, but {other} has {format_shape(expected)}")


def _align_companion(catalog: Catalog, reading: Reading, array: LabelledArray) -> LabelledArray:
    """Order a mask or an initial state like the variables."""
    return align_arrays({**reading.arrays, "": array}, catalog.arrays)[""] if any(array.dimension_names) else array


def _check_shared_coordinates(catalog: Catalog, reading: Reading) -> None:
    """The fields of one side lie on one grid, and forcing has the times of the frames."""
    references: dict[tuple[str, str], str] = {}
    for name, array in reading.arrays.items():
        variable = reading.variables[name]
        for letter, dimension in zip(variable.layout.axes, array.dimensions, strict=True):
            if variable.embedded_shape or letter not in "txyz" or dimension.coordinate not in catalog.arrays:
                continue
            key = get_side(variable.role), "t" if letter == "t" else dimension.name
            reference = references.setdefault(key, dimension.coordinate)
            line, expected = catalog.arrays[dimension.coordinate], catalog.arrays[reference]
            if line is expected or line.shape != expected.shape or line.ndim != 1 or not key[1]:
                continue
            lines = [line.convert_units(dimension.coordinate, expected.units).load(), expected.load()]
            lines = [values - values[0] for values in lines] if letter == "t" else lines
            if match_positions(lines[0], lines[1], dimension.period) is None:
                raise ValueError(f"{name}: its coordinate {dimension.coordinate} differs from {reference}")


def _warn_of_other_dates(catalog: Catalog, reading: Reading) -> None:
    """Samples along a time axis are paired in order. An offset is a lead time, or else a mistake."""
    dimensions = {
        name: array.dimensions[reading.layouts[name].axes.index("s")] for name, array in reading.arrays.items()
    }
    lines = {name: catalog.arrays[d.coordinate] for name, d in dimensions.items() if d.coordinate in catalog.arrays}
    if len(set(lines.values())) > 1:
        dates = {name: date for name, line in lines.items() if (date := find_first_date(line))}
        if len(set(dates.values())) > 1:
            starts = ", ".join(f"{name} at {date}" for name, date in dates.items())
            emit_warning(f"The samples are paired in order, although they start at different times: {starts}.")


def _prepend_initial(catalog: Catalog, reading: Reading) -> Reading:
    """Put each initial state before its trajectory, unless that starts with it."""
    options, arrays = reading.options, dict(reading.arrays)
    if len(options.initial) != len(options.trajectory):
        raise ValueError(f"give one {format_option('initial')} for each {format_option('trajectory')}")
    for initial, name in zip(options.initial, options.trajectory, strict=True):
        array, axis = arrays[name], reading.variables[name].layout.axes.index("t")
        state = _align_companion(catalog, reading, catalog[initial].convert_units(initial, array.units))
        state = match_dimensions(state, array.drop_axis(axis).dimension_names)
        if state.shape != array.drop_axis(axis).shape:
            raise ValueError(f"{initial}: {state.shape} is not the shape of one frame of {name} {array.shape}")
        others = [other for other in range(array.ndim) if other != axis]
        if not has_first_frame(array.transpose([others[0], axis, *others[1:]]), state):
            values = concatenate([state.values.insert_axis(axis), array.values], axis)
            chunks = tuple(values.shape[i] if i == axis else n for i, n in enumerate(array.values.block_shape))
            arrays[name] = replace(
                array,
                values=replace(array.values, shape=values.shape, dtype=values.dtype, read=values.read, chunks=chunks),
            )
    is_prepended = any(arrays[name] is not reading.arrays[name] for name in arrays)
    return replace(reading, arrays=arrays, has_prepended_initial=is_prepended)


def _check_frames(reading: Reading, has_all_frames: bool) -> Reading:
    """Check the frame counts, and give a prepended initial state its time."""
    times = reading.times
    layouts = {name: layout for name, layout in reading.layouts.items() if "t" in layout.axes}
    counts = {name: reading.arrays[name].shape[layout.axes.index("t")] for name, layout in layouts.items()}
    first_name, count = next(iter(counts.items()))
    if times is not None:
        # PDEBench records one time more than it has frames.
        if reading.time_name == "t-coordinate" and times.shape[-1] == count - reading.has_prepended_initial + 1:
            times = times[..., :-1]
        if reading.has_prepended_initial:
            times = np.concatenate([2 * times[..., :1] - times[..., 1:2], times], -1)
        if times.ndim == 2 and len(times) != reading.sample_count:
            times = times.T if times.shape[1] == reading.sample_count else times
        if times.shape[:-1] not in ((), (reading.sample_count,)) or (has_all_frames and times.shape[-1] != count):
            expected = f"({count},) or ({reading.sample_count}, {count})"
            raise ValueError(f"{format_option('times')}: expected the shape {expected}, got {times.shape}")
        if not np.isfinite(times).all() or (np.diff(times) <= 0).any():
            raise ValueError(
                f"{format_option('times')}: expected finite values that increase from each frame to the next"
            )
    for name, other in counts.items():
        if other != count and (has_all_frames or name in reading.options.trajectory):
            raise ValueError(f"{name}: it has {other} frames, but {first_name} has {count}")
    return replace(reading, times=times)


def _find_masks(catalog: Catalog, reading: Reading) -> Mapping[str, LabelledArray | None]:
    entries = dict(entry.rpartition("=")[::2] for entry in reading.options.mask)
    if "" in entries and len(reading.options.mask) > 1:
        raise ValueError(f"{format_option('mask')}: give one mask for all arrays, or one for each as ARRAY=NAME")
    for name in entries.keys() - {"", *reading.variables}:
        raise ValueError(
            f"{format_option('mask')}: no array is called {name}: the arrays are {format_names(reading.variables)}"
        )
    return {
        name: None if mask.lower() == "nan" else _align_companion(catalog, reading, catalog[mask])
        for name, mask in entries.items()
    }


def _read_groups(catalog: Catalog, name: str, reading: Reading) -> np.ndarray:
    """Return a number for each sample. A label is a number, a text or a row of numbers."""
    labels, rows = np.atleast_1d(catalog[name].load().squeeze()), reading.point_rows
    labels = labels[rows.first_rows] if rows and len(labels) == len(rows.sample_indices) else labels
    if len(labels) != reading.sample_count:
        raise ValueError(
            f"{name}: expected a label for each of {reading.sample_count} samples, got the shape {labels.shape}"
        )
    labels = labels.astype(str) if labels.dtype.hasobject else labels
    return np.unique(labels, axis=0 if labels.ndim > 1 else None, return_inverse=True)[1].ravel()


def complete_reading(catalog: Catalog, reading: Reading, has_all_frames: bool = True) -> Reading:
    """Check that the arrays agree with each other and with their coordinates, and add what goes with the samples."""
    options = reading.options
    reading = replace(reading, sample_count=count_samples(reading))
    _check_points(reading)
    _check_shared_coordinates(catalog, reading)
    _warn_of_other_dates(catalog, reading)
    if options.initial:
        reading = _prepend_initial(catalog, reading)
    if options.trajectory:
        reading = _check_frames(reading, has_all_frames)
    return replace(
        reading,
        masks=_find_masks(catalog, reading),
        groups=_read_groups(catalog, options.group, reading) if options.group else None,
        gram=catalog[options.gram].load() if options.gram else None,
    )
