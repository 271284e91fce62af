"""Read plain arrays without deciding their axes again, so that a loop of small predictions is quick."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from flowop.data.canonical import Canonicalizer
from flowop.data.dataset import FunctionDataset
from flowop.data.lazy import LazyArray
from flowop.data.reading import Reading
from flowop.data.schema import DataSchema
from flowop.spaces import Points

MAX_ENTRIES = 16


class _Entry(NamedTuple):
    template: FunctionDataset
    """Without values, and without the schema, which would keep the entry alive."""
    shapes: Mapping[str, tuple[int, ...]]
    """Of each variable's array, with any axes of length 1 that its layout adds."""


_entries: WeakKeyDictionary[DataSchema, dict[Any, _Entry]] = WeakKeyDictionary()


def _find_plain_arrays(arguments: Mapping[str, Any], schema: DataSchema) -> dict[str, np.ndarray] | None:
    """Return the variables' arrays, if those are all the arguments and their shapes alone decide the reading."""
    arrays: dict[str, Any] = {}
    if len({variable.name for variable in schema.variables}) < len(schema.variables):
        return None
    for role, value in arguments.items():
        names = [variable.name for variable in schema.variables if variable.role == role]
        if isinstance(value, dict) and names:
            arrays |= {name: value.get(name) for name in names}
        elif len(names) == 1:
            arrays[names[0]] = value
        elif names or value is not None:
            return None
    is_plain = all(type(array) is np.ndarray and array.dtype.kind in "biuf" for array in arrays.values())
    depends_on_values = schema.requires_mask or any(variable.categories for variable in schema.variables)
    return arrays if is_plain and not depends_on_values else None


def read_with_cache(
    schema: DataSchema, arguments: Mapping[str, Any], key: object, read: Callable[[], tuple[FunctionDataset, Reading]]
) -> FunctionDataset:
    """Return the dataset that `read` gives, reusing its decisions for arrays of the same shapes.

    Args:
        schema: The model's.
        arguments: The value of each role that the model needs, and of every other argument under its own name.
        key: Whatever else `read` depends on.
        read: Reads the arguments in full.
    """
    if (arrays := _find_plain_arrays(arguments, schema)) is None:
        return read()[0]
    entries, key = _entries.setdefault(schema, {}), (key, *(array.shape for array in arrays.values()))
    if (entry := entries.get(key)) is None:
        dataset, reading = read()
        if len(entries) >= MAX_ENTRIES:
            entries.clear()
        variables = tuple(replace(variable, values=None) for variable in dataset.variables)
        shapes = {name: array.shape for name, array in reading.arrays.items()}
        if all(arrays[name].size == array.size for name, array in reading.arrays.items()):
            entries[key] = _Entry(replace(dataset, variables=variables, schema=None), shapes)
        return dataset
    template, is_flat = entry.template, isinstance(entry.template.input_geometry.space, Points)
    variables = tuple(
        Canonicalizer(variable, template.sample_indices, (1, 1, 1), None, is_flat=is_flat).apply(
            LazyArray.from_array(arrays[variable.name].reshape(entry.shapes[variable.name]))
        )
        if variable.name in arrays
        else variable
        for variable in template.variables
    )
    return replace(template, variables=variables, schema=schema)
