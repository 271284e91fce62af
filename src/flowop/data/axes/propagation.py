"""Carry what one array's labels say over to the other arrays on the same dimensions."""

from collections.abc import Mapping
from dataclasses import replace

from flowop.data.alignment import match_labels, match_positions
from flowop.data.axes.inference import infer_layouts
from flowop.data.axes.letters import choose_letters
from flowop.data.axes.query import AmbiguousAxesError, AxisQuery, SingleRecordError
from flowop.data.labelled import LabelledArray, LabelledArrays
from flowop.messages import format_names, format_option


def _check_one_sample_dimension(target: AxisQuery, arrays: LabelledArrays) -> None:
    """Raise if several dimensions hold samples: by their names, or because their coordinates are parameters."""
    names = [
        dimension.name
        for dimension, size in zip(target.array.dimensions, target.array.shape, strict=True)
        if size > 1 and (dimension.kind == "sample" or (dimension.kind is None and dimension.coordinate in arrays))
    ]
    if len(names) > 1 and all(names):
        raise ValueError(
            f"{target.name}: both {names[0]} and {names[1]} look like samples: stack them into one dimension, "
            f"or state its axes with {format_option('axes')}"
        )


def _find_sample_dimension(target: AxisQuery, arrays: LabelledArrays, stated: Mapping[str, str]) -> str:
    """Return the name of the sample dimension, if the array to be learned names its dimensions."""
    array, names = target.array, target.array.dimension_names
    letters = stated.get(target.name, stated.get("", ""))
    if "s" in letters and len(letters) in (array.ndim, array.ndim + 1):
        return names[letters.index("s")] if letters.index("s") < array.ndim else ""
    _check_one_sample_dimension(target, arrays)
    for other in (array, *arrays.values()):
        if (axis := other.find_axis("sample")) is not None and (other is array or other.dimension_names[axis] in names):
            return other.dimension_names[axis]
    if not array.ndim or not all(names):
        return ""
    kinds = [dimension.kind for dimension in array.dimensions]
    unknown_axes = [axis for axis, kind in enumerate(kinds) if kind is None and array.shape[axis] > 1]
    # A parameter with one value for each entry of a dimension shows that it holds the samples.
    parameter_dimensions = {other.dimension_names[0] for other in arrays.values() if other.ndim == 1}
    is_first_shared = sum(names[0] in other.dimension_names for other in arrays.values()) > 1
    anchored = [axis for axis in unknown_axes if names[axis] in parameter_dimensions]
    if anchored and not (kinds[0] is None and is_first_shared):
        return names[anchored[0]]
    if kinds[0] is None:
        return names[infer_layouts([target], {})[0].axes.index("s")]
    if "time" in kinds and not target.has_time:
        return names[kinds.index("time")]
    if not unknown_axes:
        raise SingleRecordError(target.name, array)
    cause = (
        f"{target.name}: its dimensions ({', '.join(names)}) look like one record with no sample axis; if it has one"
    )
    raise AmbiguousAxesError(cause, {target.name: choose_letters(target, unknown_axes[0]).letters})


def label_sample_axes(target: AxisQuery, arrays: LabelledArrays, stated: Mapping[str, str]) -> LabelledArrays:
    """Label the sample dimension of `target` in all `arrays`, and the rest of any that lacks it as not samples."""
    sample_dimension, result = _find_sample_dimension(target, arrays, stated), dict(arrays)
    for name, array in arrays.items() if sample_dimension else ():
        if sample_dimension in array.dimension_names:
            result[name] = array.relabel(array.dimension_names.index(sample_dimension), kind="sample")
        elif all(array.dimension_names) and set(array.dimension_names) <= set(target.array.dimension_names):
            result[name] = replace(array, dimensions=tuple(replace(d, kind=d.kind or "grid") for d in array.dimensions))
    return result


def is_single_record(array: LabelledArray) -> bool:
    """Whether the labels rule out a sample axis."""
    return all(dimension.kind not in (None, "sample") for dimension in array.dimensions)


def _align_samples(name: str, array: LabelledArray, reference_name: str, reference: LabelledArray) -> LabelledArray:
    axis, reference_axis = array.find_axis("sample"), reference.find_axis("sample")
    if axis is None or reference_axis is None:
        return array
    labels, expected = array.dimensions[axis].labels, reference.dimensions[reference_axis].labels
    if labels == expected or array.shape[axis] != reference.shape[reference_axis]:
        return array
    if (order := match_labels(labels, expected)) is not None:
        return array.select(axis, order)
    # The same labels in part mean that one side lost or gained samples.
    if missing := [label for label in expected if label not in set(labels)] if set(labels) & set(expected) else []:
        raise ValueError(f"{name}: it lacks the samples {format_names(missing, 5)} of {reference_name}")
    return array


def _check_default_index(arrays: LabelledArrays) -> None:
    """Beside a shuffled index, a table's default index may be the original order, or the shuffled one renumbered."""
    tables = {name: a.dimensions[0] for name, a in arrays.items() if a.find_axis("sample") == 0 and not a.lengths}
    default = next((name for name, rows in tables.items() if not rows.labels), None)
    for name, rows in tables.items() if default else ():
        counter = tuple(map(str, range(len(rows.labels))))
        if rows.labels != counter and match_labels(rows.labels, counter) is not None:
            raise ValueError(
                f"{name}: its index is that of {default} in another order: sort both by their index to pair them by "
                "label, or reset both indexes to pair them by position"
            )


def align_arrays(arrays: LabelledArrays, coordinates: Mapping[str, LabelledArray]) -> LabelledArrays:
    """Order every array's samples and named grid dimensions like those of the first array that has them."""
    _check_default_index(arrays)
    result: LabelledArrays = {}
    references: dict[str, str] = {}
    for name, array in arrays.items():
        first = next(
            (other for other, a in result.items() if any(d.kind == "sample" and d.labels for d in a.dimensions)), None
        )
        array = _align_samples(name, array, first, result[first]) if first else array
        for axis, dimension in enumerate(array.dimensions):
            if not (dimension.name and dimension.coordinate in coordinates):
                continue
            reference = references.setdefault(dimension.name, dimension.coordinate)
            positions, expected = coordinates[dimension.coordinate], coordinates[reference]
            if (
                reference != dimension.coordinate
                and positions.ndim == 1
                and positions.is_numeric
                and expected.is_numeric
            ):
                lines = [positions.convert_units(dimension.coordinate, expected.units).load(), expected.load()]
                # Each array of times has its own epoch, and a constant offset is a lead time.
                lines = [line - line.min() for line in lines] if dimension.kind == "time" else lines
                order = match_positions(lines[0], lines[1], dimension.period)
                if order is not None and (dimension.kind != "time" or (order[1:] < order[:-1]).any()):
                    array = array.select(axis, order).relabel(axis, coordinate=reference)
        result[name] = array
    return result
