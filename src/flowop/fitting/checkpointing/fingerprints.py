"""Digests of a fit's data and options, by which a resumed fit, or another process, knows that it has the same."""

import hashlib
import json
import math
import zlib
from collections.abc import Iterator, Mapping
from threading import Event
from typing import Any

import numpy as np

from flowop.data.dataset import FunctionDataset
from flowop.data.geometry import Geometry, get_bounding_grid
from flowop.data.indexing import split_into_chunks
from flowop.data.lazy import Array, LazyArray
from flowop.data.variable import Variable
from flowop.messages import format_option
from flowop.options import FIT_KEYWORDS, FitOptions
from flowop.spaces import Points
from flowop.surrogate.serialization.weights import export_weights
from flowop.surrogate.state import ModelState

# The chunk size and the order of the parts below define the stored fingerprints, and must not change.
CHUNK_VALUES = 2**20
SUBSAMPLE_VALUES = 2**24
INCIDENTAL_OPTIONS = ("quiet", "device")


def _encode_values(*values: Any) -> bytes:
    return json.dumps(values, default=lambda array: array.tolist()).encode()


def _iterate_array(array: Array | None, *, subsample: bool = False) -> Iterator[bytes]:
    """Yield the shape, and a checksum of each chunk of samples, whatever type and storage the values have."""
    yield _encode_values(None if array is None else array.shape)
    if array is None or not array.size:
        return
    chunks = split_into_chunks(len(array), math.prod(array.shape[1:]), CHUNK_VALUES)
    stride = max(1, array.size // SUBSAMPLE_VALUES) if subsample and isinstance(array, LazyArray) else 1
    for indices in chunks[::stride]:
        values = array[indices[0] : indices[-1] + 1]
        with np.errstate(over="ignore"):
            narrowed = np.ascontiguousarray(values, "<f4")
        is_lossless = values.dtype == narrowed.dtype or np.array_equal(narrowed, values, equal_nan=True)
        # CRC-32 is several times faster than a cryptographic hash, and a change is never adversarial here.
        yield zlib.crc32((narrowed if is_lossless else np.ascontiguousarray(values, "<f8")).data).to_bytes(4)


def _iterate_variable(variable: Variable, subsample: bool) -> Iterator[bytes]:
    labels = variable.name, variable.role, variable.units, variable.components, variable.categories
    yield _encode_values(*labels, variable.layout.axes, variable.layout.is_complex)
    yield from _iterate_array(variable.values, subsample=subsample)


def _iterate_geometry(geometry: Geometry) -> Iterator[bytes]:
    space, transform = geometry.space, geometry.transform
    placement = np.array([*transform.origin, *transform.directions, transform.scale], float)
    yield _encode_values(placement, geometry.is_query_only)
    for axis in get_bounding_grid(space).axes:
        yield _encode_values(axis.size, float(axis.extent), axis.periodic, axis.nodes, axis.positions)
    if isinstance(space, Points):
        yield from _iterate_array(space.coordinates().numpy(force=True))
        # Estimated weights follow from the points. The last digits of the others may depend on the machine.
        yield from _iterate_array(None if geometry.has_estimated_weights else space.weights().float().numpy(force=True))


def _iterate_parts(dataset: FunctionDataset, start: ModelState | None, subsample: bool) -> Iterator[bytes]:
    for variable in dataset.variables:
        yield from _iterate_variable(variable, subsample)
    for geometry in (dataset.input_geometry, dataset.output_geometry):
        yield from _iterate_geometry(geometry)
    for array in (dataset.times, dataset.groups, dataset.is_test, dataset.gram):
        yield from _iterate_array(array)
    yield _encode_values(dataset.has_mask)
    for _, weights in sorted(export_weights(start.module).items()) if start else ():
        yield from _iterate_array(weights.numpy(force=True).ravel())


def compute_fingerprint(
    dataset: FunctionDataset, start: ModelState | None = None, *, subsample: bool = False, cancel: Event | None = None
) -> str:
    """Return a digest of every value of a dataset, and of what the values mean. File names and formats do not count.

    Args:
        dataset: The data. Streamed arrays are read in full.
        start: The model that a fit starts from, whose weights then count too.
        subsample: Whether to read only evenly spaced samples of a streamed array.
        cancel: If another thread sets it, the result is an empty string.
    """
    digest = hashlib.sha256()
    for part in _iterate_parts(dataset, start, subsample):
        if cancel and cancel.is_set():
            return ""
        digest.update(part)
    return digest.hexdigest()


def encode_options(options: FitOptions) -> dict[str, Any]:
    """Return the options that affect the result, as JSON values under their documented names."""
    values = {name: getattr(options, name) for name in FIT_KEYWORDS if name not in INCIDENTAL_OPTIONS}
    return json.loads(_encode_values(values))[0]


def check_same_options(stored: Mapping[str, Any], options: FitOptions) -> None:
    """Raise `ValueError` if `options` differ from the `stored` ones. An option that was not stored had its default."""
    earlier = encode_options(FitOptions()) | dict(stored)
    changes = [
        f"{format_option(name)} was {earlier[name]} and is {value}"
        for name, value in encode_options(options).items()
        if value != earlier[name]
    ]
    if changes:
        raise ValueError(f"cannot resume with other options: {', '.join(changes)}")


class OtherDataError(ValueError):
    def __init__(self) -> None:
        super().__init__("cannot resume: the data, or the model to start from, is not what the fit began with")
