"""From a user's array to checked values of shape (samples[, time], *points, channels)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from flowop.data.coordinates import Coordinates
from flowop.data.indexing import CHUNK_VALUES, MAX_LOADED_VALUES, MAX_STREAMED_VALUES, split_into_chunks
from flowop.data.layout import GRID_LETTERS
from flowop.data.lazy import LazyArray
from flowop.data.mesh import Association
from flowop.data.variable import Variable
from flowop.messages import format_option


def _check_finite(variable: Variable, values: np.ndarray, sample_indices: np.ndarray, allows_nan: bool) -> None:
    if values.dtype.kind != "f" or variable.has_missing or (values.size <= CHUNK_VALUES and np.isfinite(values).all()):
        return
    for chunk in split_into_chunks(len(values), values.size // len(values)):
        block = values[chunk[0] : chunk[-1] + 1]
        is_bad = np.isinf(block) if allows_nan else ~np.isfinite(block)
        if is_bad.any():
            index = chunk[is_bad.reshape(len(block), -1).any(1).argmax()]
            sample = f"{variable.name}: sample {sample_indices[index]}"
            if not allows_nan and np.isnan(values[index]).any():
                raise ValueError(
                    f"{sample} holds NaN; if that marks missing values, give {format_option('mask', 'nan')}"
                )
            raise ValueError(f"{sample} holds infinity")


@dataclass(frozen=True)
class Canonicalizer:
    """The steps that take one variable's array to canonical form. They apply to any samples, so it can be streamed."""

    variable: Variable
    sample_indices: np.ndarray
    """The samples to take from the array."""
    steps: Sequence[int]
    """The stride along x, y and z."""
    coordinates: Coordinates | None
    """Of the selected samples and points."""
    mask: np.ndarray | None = None
    """Of shape (samples, time, x, y, z, channels), before the selection, where any axis may have size 1."""
    allows_nan: bool = False
    is_flat: bool = False
    """Whether the point axes become one, as on a cloud."""
    node_order: Sequence[np.ndarray | None] = ()
    association: Association | None = None
    """The part of a mesh that the array lies on, if its coordinates are not just that part."""

    @property
    def _first_point_axis(self) -> int:
        return 2 if "t" in self.variable.layout.axes else 1

    def _select_mask(self) -> np.ndarray | None:
        if self.mask is None:
            return None
        layout = self.variable.layout
        valid = self.mask if len(self.mask) == 1 else self.mask[self.sample_indices]
        valid = valid[:, :, *(slice(None, None, step) for step in self.steps)]
        valid = valid.squeeze(tuple(i for i, letter in enumerate("stxyz") if letter not in layout.axes))
        return valid.repeat(2, -1) if layout.is_complex and valid.shape[-1] > 1 else valid

    def _place_on_geometry(self, values: np.ndarray) -> np.ndarray:
        """Give the point axes the order and the shape of the geometry's space."""
        start, variable = self._first_point_axis, self.variable
        if variable.embedded_shape:
            sizes = iter(values.shape[start:-1])
            shape = [next(sizes) if size > 1 else 1 for size in variable.embedded_shape]
            values = values.reshape(*values.shape[:start], *shape, -1)
        for axis, order in enumerate(self.node_order if variable.is_field else (), start):
            values = values if order is None else values.take(order, axis)
        return (
            values.reshape(*values.shape[:start], -1, values.shape[-1])
            if self.is_flat and variable.is_field
            else values
        )

    def _transfer(self, values: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Move values between a mesh's points and cells by averaging. An output is missing on the other part."""
        coordinates = self.coordinates
        assert coordinates is not None
        starts: dict[Association, int] = {coordinates.association: 0}
        if coordinates.point_count is not None:
            starts["cell"] = coordinates.point_count
        result = np.full((*values.shape[:-2], coordinates.shape[0], values.shape[-1]), np.nan, values.dtype)
        for target, source, position in zip(result, values, positions, strict=True):
            mesh = coordinates.meshes[position if len(coordinates.meshes) > 1 else 0]()
            count = len(mesh.points) if self.association == "point" else len(mesh.cell_sizes)
            columns = np.moveaxis(source, -2, 0)[:count].reshape(count, -1)
            for association, start in starts.items():
                if association == self.association:
                    part = columns
                elif self.variable.association:
                    continue
                else:
                    part = mesh.average_to_cells(columns) if association == "cell" else mesh.average_to_points(columns)
                np.moveaxis(target, -2, 0)[start : start + len(part)] = part.reshape(len(part), *source.shape[:-2], -1)
        return result

    def apply(self, array: LazyArray | None, lengths: Sequence[int] = ()) -> Variable:
        """Return the variable with its values and its mask. `lengths` are the array's, if it is padded."""
        variable, layout, mask = self.variable, self.variable.layout, self._select_mask()
        placed_mask = None if mask is None or self.association else self._place_on_geometry(mask)
        if array is None:
            return replace(variable, mask=placed_mask)
        array = array.select(layout.axes.index("s"), self.sample_indices)
        for letter, step in zip(GRID_LETTERS, self.steps, strict=True):
            if letter in layout.axes and step > 1:
                array = array.select(layout.axes.index(letter), slice(None, None, step))
        limit = MAX_STREAMED_VALUES if array.is_large else MAX_LOADED_VALUES
        if array.size > limit:
            raise ValueError(
                f"{variable.name}: {array.size * array.dtype.itemsize / 1e9:,.1f} GB would have to be loaded or "
                f"streamed, and its {array.size:,} values are more than the limit of {limit:,}"
            )
        array = array.transpose(layout.canonical_order)
        sample_shape = array.shape[1 : self._first_point_axis + layout.dim]
        padding_mask = self._find_padding(sample_shape, lengths)

        def convert(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
            values = values.reshape(len(values), *sample_shape, -1)
            if layout.is_complex:
                values = np.stack([values.real, values.imag], -1).reshape(*values.shape[:-1], -1)
            valid: np.ndarray = np.array(True)
            for part in (mask, padding_mask):
                valid = valid if part is None else valid & (part if len(part) == 1 else part[positions])
            checked = np.where(valid, values, 0) if valid.ndim else values
            _check_finite(variable, checked, self.sample_indices[positions], self.allows_nan)
            values = np.where(valid, values, np.float32(np.nan)) if valid.ndim else values
            if self.association:
                return self._transfer(values.astype(np.result_type(values, np.float32), copy=False), positions)
            return self._place_on_geometry(values)

        if not array.is_large:
            return replace(variable, values=convert(array.load(), np.arange(len(array))), mask=placed_mask)
        first = convert(array[:1], np.arange(1))
        values = array.map_samples(convert, (len(array), *first.shape[1:]), first.dtype)
        return replace(variable, values=values, mask=placed_mask)

    def _find_padding(self, sample_shape: tuple[int, ...], lengths: Sequence[int]) -> np.ndarray | None:
        """Return which points are real, in a shape that broadcasts against the values."""
        if self.coordinates is None or not self.variable.is_field or self.variable.embedded_shape:
            return None
        if self.association:
            valid = np.arange(sample_shape[-1]) < np.array(lengths)[self.sample_indices, None] if lengths else None
        else:
            valid = self.coordinates.get_valid_mask()
        return (
            None
            if valid is None
            else valid.reshape(len(valid), *[1] * (self._first_point_axis - 1), *valid.shape[1:], 1)
        )
