"""Bring an array's values to numbers with at most one component axis."""

from dataclasses import replace

import numpy as np

from flowop.data.labelled import Dimension, LabelledArray
from flowop.data.options import Role
from flowop.messages import format_names, format_option, format_suggestion

MAX_CATEGORIES = 256


def _load_labels(name: str, array: LabelledArray) -> np.ndarray:
    if array.size != max(array.shape, default=1):
        raise ValueError(f"{name}: expected numbers, or one category for each sample, got text of shape {array.shape}")
    values = array.load().ravel()
    # A column of categories such as 304 and 316L is read as numbers where it holds only the first.
    return np.strings.strip(values.astype(str)) if array.is_text else np.array([f"{value:g}" for value in values])


def find_categories(name: str, role: Role, array: LabelledArray) -> tuple[str, ...]:
    """Return the categories of a text array, or none for a numeric one."""
    if not array.is_text:
        return ()
    if role not in ("input", "parameters"):
        raise ValueError(f"{name}: it holds text, which can be an input or a parameter, but outputs must be numbers")
    labels = _load_labels(name, array)
    categories = tuple(np.unique(labels[labels != ""]).tolist())
    if len(categories) > min(MAX_CATEGORIES, max(1, len(labels) - 1)):
        raise ValueError(
            f"{name}: {len(categories)} different texts in {len(labels)} samples are names, not categories, of which "
            f"there can be {MAX_CATEGORIES}; a column that names files is given with {format_option('key')}"
        )
    return categories


def encode_categories(name: str, array: LabelledArray, categories: tuple[str, ...]) -> LabelledArray:
    """Return one channel for each category, which is 1 for the samples that are of it."""
    labels = _load_labels(name, array)
    is_category = labels[:, None] == np.array(categories)
    if not (is_known := is_category.any(1)).all():
        label = str(labels[index := is_known.argmin()])
        raise ValueError(
            f"{name}: sample {index} is {label!r}, expected one of {format_names(categories)}"
            + format_suggestion(label, categories)
        )
    channels = Dimension("component", labels=categories)
    if not array.ndim:
        return LabelledArray.from_array(is_category[0].astype(np.float32), channels)
    samples = next((d for d in array.dimensions if d.kind == "sample"), replace(array.dimensions[0], kind="sample"))
    return LabelledArray.from_array(is_category.astype(np.float32), samples, channels, note=array.note)


def check_numeric(name: str, array: LabelledArray) -> LabelledArray:
    """Return a numeric array, with the trailing component axes of a tensor merged into one."""
    if not array.size:
        raise ValueError(f"{name}: an array of shape {array.shape} holds no samples")
    if not array.is_numeric:
        raise ValueError(f"{name}: expected numbers, got values of type {array.values.dtype.name}")
    if [dimension.kind for dimension in array.dimensions[-2:]] != ["component"] * 2:
        return array
    dimensions, values = (*array.dimensions[:-2], Dimension("component")), array.values.flatten_from(array.ndim - 2)
    return replace(array, values=values, dimensions=dimensions, component_shape=array.shape[-2:])
