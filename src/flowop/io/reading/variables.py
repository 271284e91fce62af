"""Conform one array to a model's variable by its labels: columns, units, and the order and presence of axes."""

from dataclasses import replace

import numpy as np

from flowop.data.alignment import match_labels
from flowop.data.axes.letters import find_label_stems
from flowop.data.axes.propagation import is_single_record
from flowop.data.labelled import Dimension, LabelledArray
from flowop.data.layout import GRID_LETTERS, UNUSED_AXIS, Layout
from flowop.data.lazy import LazyArray
from flowop.data.units import find_conversion, split_header
from flowop.data.variable import Variable
from flowop.io.catalog import Catalog
from flowop.io.formats.cf_axes import DIRECTION_ORDER, find_direction
from flowop.messages import format_names

_KIND_LETTERS = {"sample": "s", "time": "t", "component": "c"}


def find_array(catalog: Catalog, variable: Variable, name: str) -> LabelledArray:
    """Return the array `name`, or the table columns that the variable had in training, wherever they are now."""
    # A range of columns is found by its headers alone, since its ends may have moved.
    array = catalog[name] if len(catalog.find_names(name)) == 1 else None
    labels = array.dimensions[-1].labels if array and array.ndim else ()
    # A family of columns is judged whole: more of them may be another resolution, which the first are no part of.
    is_family = variable.is_field and labels and find_label_stems(labels) == find_label_stems(variable.components)
    is_table = array is None or bool(array.table)
    if (
        is_table
        and not is_family
        and len(variable.components) > 1
        and (columns := catalog.stack_columns(variable.components))
    ):
        return columns
    if array is None and variable.is_from_columns and len(variable.components) > 1:
        missing = [header for header in variable.components if header not in catalog]
        if 0 < len(missing) < len(variable.components):
            raise ValueError(f"{variable.name}: {catalog.title} lacks the columns {format_names(missing)}")
    return catalog[name]


def match_components(variable: Variable, array: LabelledArray, is_renamed: bool) -> LabelledArray:
    """Put named columns or components in the order of training. `is_renamed` says that the user chose the array."""
    axis = next((i for i, d in enumerate(array.dimensions) if d.labels and d.kind != "sample"), None)
    if axis is None or not variable.components or (len(variable.components) == 1 == array.shape[axis]):
        return array
    labels, expected = (
        [split_header(x)[0] for x in names] for names in (array.dimensions[axis].labels, variable.components)
    )
    if labels == expected:
        return array
    dimension = array.dimensions[axis]
    if dimension.kind == "point" and dimension.name and set(labels) & set(expected):
        # Predictions are plain arrays, whose order would differ from that of these labels.
        names = format_names(expected, 5)
        raise ValueError(f"{variable.name}: expected the {dimension.name} labels of training, in their order: {names}")
    if (order := match_labels(labels, expected)) is not None:
        return array.select(axis, order)
    has_positions = variable.is_field and bool(array.dimensions[axis].coordinate)
    if has_positions or (is_renamed and len(labels) == len(expected) and set(labels).isdisjoint(expected)):
        return array
    missing, extra = (
        [x for x in first if x not in set(second)] for first, second in ((expected, labels), (labels, expected))
    )
    problem = (
        f"lacks the columns {format_names(missing)}" if missing else f"has the further columns {format_names(extra)}"
    )
    raise ValueError(f"{variable.name}: it {problem}, expected the {len(expected)} of training")


def check_indices(catalog: Catalog, variable: Variable, array: LabelledArray) -> None:
    """Where training only numbered a dimension's nodes, other integers are a reversed axis or a part of it."""
    for dimension in array.dimensions:
        line = catalog.arrays.get(dimension.coordinate) if dimension.name in variable.dimension_names else None
        if line is None or dimension.kind not in ("grid", None) or line.units or line.values.dtype.kind not in "iu":
            continue
        indices = line.load().astype(int)
        if indices.ndim == 1 and (indices[0] > 1 or (np.diff(indices) < 0).any()):
            raise ValueError(
                f"{variable.name}: its {dimension.name} runs from {indices[0]} to {indices[-1]}, "
                "expected indices that increase from the first node, as in training"
            )


def convert_units(variable: Variable, array: LabelledArray) -> LabelledArray:
    if not (array.component_units or variable.component_units):
        return array.convert_units(variable.name, variable.units)
    count = array.shape[-1]
    sources, targets = (entry.component_units or (entry.units,) * count for entry in (array, variable))
    if sources == targets or len(sources) != len(targets):
        return array
    names = variable.components or (variable.name,) * count
    factors, offsets = np.array(list(map(find_conversion, names, sources, targets, strict=True))).T
    return replace(array, values=LazyArray.from_array(array.load() * factors + offsets))


def lacks_sample_axis(variable: Variable, array: LabelledArray) -> bool:
    """Whether the labels show that the array is one sample."""
    names, trained = array.dimension_names, variable.dimension_names
    sample_name = trained[variable.layout.axes.index("s")] if trained else ""
    if array.find_axis("sample") is not None or (sample_name and sample_name in names):
        return False
    # The frames of one record serve as samples for a model of pairs.
    if (
        array.find_axis("time") is not None
        and "t" not in variable.layout.axes
        and array.ndim == len(variable.layout.axes)
    ):
        return False
    return is_single_record(array) or (all(names) and set(names) <= set(trained))


def fit_unit_axes(array: LabelledArray, layout: Layout) -> LabelledArray:
    """Add or remove axes of length 1, which formats differ in: a column and a list hold the same numbers."""
    unit_axes = [
        i for i, letter in enumerate(layout.axes) if letter == UNUSED_AXIS or (letter == "c" and layout.channels == 1)
    ]
    if unit_axes and array.ndim == len(layout.axes) - len(unit_axes):
        for axis in unit_axes:
            array = array.insert_axis(axis, Dimension())
    elif array.ndim == len(layout.axes) + 1 and array.shape[-1] == 1:
        array = array.drop_axis(array.ndim - 1)
    return array


def order_axes(variable: Variable, array: LabelledArray, layout: Layout) -> LabelledArray:
    """Transpose the array into `layout`, by its dimensions' names or kinds. Other axes keep their order."""
    if array.ndim != len(layout.axes) or array.is_plain_table:
        return array
    trained = variable.dimension_names if len(variable.dimension_names) == array.ndim else ()
    source_axes: dict[int, int] = {}
    for axis, dimension in enumerate(array.dimensions):
        if dimension.name and dimension.name in trained:
            source_axes.setdefault(trained.index(dimension.name), axis)
    # A renamed dimension keeps its direction, as from lat to latitude.
    for axis, dimension in enumerate(array.dimensions) if len(source_axes) < len(trained) else ():
        directions = [DIRECTION_ORDER.get(find_direction(name, None)) for name in (dimension.name, *trained)]
        if axis not in source_axes.values() and directions[0] is not None and directions.count(directions[0]) == 2:
            source_axes.setdefault(directions[1:].index(directions[0]), axis)
    for axis, dimension in enumerate(array.dimensions):
        letter = _KIND_LETTERS.get(dimension.kind or "", "?")
        if axis not in source_axes.values() and letter in layout.axes:
            source_axes.setdefault(layout.axes.index(letter), axis)
    others = (axis for axis in range(array.ndim) if axis not in source_axes.values())
    order = [source_axes[axis] if axis in source_axes else next(others) for axis in range(array.ndim)]
    for letter, axis in zip(layout.axes, order, strict=True):
        dimension = array.dimensions[axis]
        is_spatial = dimension.kind in ("grid", "point") and dimension.name not in trained
        if (is_spatial and letter in "st") or (
            dimension.kind == "sample" and letter in GRID_LETTERS and not array.table
        ):
            name = dimension.name or dimension.kind
            raise ValueError(f"{variable.name}: its axis {name} does not fit the model's axes {layout.describe()}")
    return array if order == sorted(order) else array.transpose(order)
