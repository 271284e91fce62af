"""One input, output, state, forcing or parameter of a dataset."""

from dataclasses import dataclass

import numpy as np

from flowop.data.layout import Layout
from flowop.data.lazy import Array
from flowop.data.mesh import Association
from flowop.data.options import Role


@dataclass(frozen=True, eq=False)
class Variable:
    """`values` are real, in canonical axis order, with NaN for padding and missing values.

    A field has the shape (samples[, time], *space.shape, channels) and a vector (samples[, time], channels). An input
    on another grid than its geometry's has its own size, or 1, along each axis: see `embedded_shape`.
    """

    name: str
    role: Role
    layout: Layout
    """That of the user's array."""
    values: Array | None = None
    """None in a schema, and for an output whose truth is absent."""
    units: str = ""
    components: tuple[str, ...] = ()
    """The names of the channels, or the headers of the table columns along its grid axis."""
    component_units: tuple[str, ...] = ()
    component_shape: tuple[int, ...] = ()
    """The shape of a tensor whose entries are the channels."""
    categories: tuple[str, ...] = ()
    """Of a text input, which has one channel for each: 1 for the sample's category, and 0 for the others."""
    dimension_names: tuple[str, ...] = ()
    """Of each axis of the user's array, if it named any."""
    embedded_shape: tuple[int, ...] = ()
    """Of an input on another grid: its size along each axis of the geometry, and 1 where it lacks that axis."""
    association: Association | None = None
    """Of an output on a geometry that has both a mesh's points and its cell centers: which it lies on."""
    is_from_columns: bool = False
    """Whether its last axis was a table's columns."""
    has_missing: bool = False
    """In a schema: whether training had missing values, so that NaN needs no mask in new data."""
    source_name: str = ""
    """The array that it was read from, which new files may call otherwise than the model does."""
    mask: np.ndarray | None = None
    """False where the user's mask excludes a value. It broadcasts against `values`."""

    @property
    def is_field(self) -> bool:
        return self.layout.dim > 0

    @property
    def channel_count(self) -> int:
        """The number of real channels that a model sees."""
        return len(self.categories) or self.layout.channels * (2 if self.layout.is_complex else 1)
