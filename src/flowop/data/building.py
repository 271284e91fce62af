"""From a `Reading` to a `FunctionDataset`: select the samples and points, check the values and place them."""

from collections.abc import Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from flowop.data.canonical import Canonicalizer
from flowop.data.coordinates import Coordinates
from flowop.data.dataset import FunctionDataset
from flowop.data.geometry import Geometry
from flowop.data.layout import GRID_LETTERS, UNUSED_AXIS
from flowop.data.masks import resolve_masks
from flowop.data.placement import conform_geometries, create_geometries
from flowop.data.placement.conforming import is_truncated_by_stride
from flowop.data.reading import Reading, Side, get_side
from flowop.data.schema import DataSchema, SourceInfo
from flowop.data.variable import Variable
from flowop.messages import format_option, format_shape, logger
from flowop.spaces import Grid, Points

SIDES: tuple[Side, Side] = ("input", "output")
_logged_shapes: WeakKeyDictionary[DataSchema, set[tuple[int, ...]]] = WeakKeyDictionary()
"""The resolutions that each model has announced, so that a loop of predictions logs one line."""


class _DatasetBuilder:
    """The selection of samples and points that the options ask for, applied to each part of a reading."""

    def __init__(self, reading: Reading, sample_indices: np.ndarray) -> None:
        self.reading, self.sample_indices = reading, sample_indices
        self.full_shapes = {side: reading.get_point_shape(side) for side in SIDES}
        self.steps = {side: self._expand_stride(shape) for side, shape in self.full_shapes.items()}
        self.steps["input"] = self.steps["input"] if self.full_shapes["input"] else self.steps["output"]
        self.shapes = {
            side: tuple(-(-size // step) for size, step in zip(shape, self.steps[side], strict=False))
            for side, shape in self.full_shapes.items()
        }
        self.coordinates: dict[Side, Coordinates] = {}
        for side, coordinates in reading.coordinates.items():
            same = next((s for s in self.coordinates if reading.coordinates[s] is coordinates), None)
            steps = self.steps[side][: len(coordinates.shape)]
            self.coordinates[side] = (
                self.coordinates[same] if same else coordinates.select(sample_indices).subsample(steps)
            )

    def _expand_stride(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        stride = self.reading.options.stride or (1,)
        if len(stride) == 1 or not shape:
            return (*stride, *stride, *stride)[:3]
        if len(stride) != len(shape):
            raise ValueError(
                f"{format_option('stride', *stride)}: expected 1 or {len(shape)} values for {shape} points"
            )
        return (*stride, 1)[:3]

    def _get_axis_sizes(self, variable: Variable, output_shape: tuple[int, ...]) -> dict[str, int]:
        """Return the size of each axis of the variable's array, or of the array that predicting it will give."""
        if variable.name in self.reading.arrays:
            return dict(zip(variable.layout.axes, self.reading.arrays[variable.name].shape, strict=True))
        sizes = {"s": self.reading.sample_count, "c": variable.layout.channels, UNUSED_AXIS: 1}
        sizes |= dict(zip(GRID_LETTERS, output_shape, strict=False))
        return {letter: sizes[letter] for letter in variable.layout.axes}

    def canonicalize(self, variables: list[Variable], geometries: Mapping[Side, Geometry]) -> tuple[Variable, ...]:
        """Return the variables with their values. `geometries` are known beforehand only for a model's data."""
        reading, masks, result = self.reading, {}, []
        if any(mask is not None for mask in reading.masks.values()):
            output_shape = geometries["output"].shape if geometries else ()
            if output_shape == self.shapes["input"]:
                output_shape = self.full_shapes["input"]
            masks = resolve_masks(reading, {v.name: self._get_axis_sizes(v, output_shape) for v in variables})
        for variable in variables:
            side, array = get_side(variable.role), reading.arrays.get(variable.name)
            geometry, coordinates, steps = geometries.get(side), self.coordinates.get(side), self.steps[side]
            node_order = geometry.node_order if geometry else ()
            if variable.embedded_shape:
                sizes = dict(zip(variable.layout.axes, array.shape if array else (), strict=True))
                pairs = zip(GRID_LETTERS[: len(variable.embedded_shape)], steps, strict=False)
                embedded_shape = tuple(-(-sizes.get(letter, 1) // step) for letter, step in pairs)
                if geometry and (embedded_shape != variable.embedded_shape or not isinstance(geometry.space, Grid)):
                    raise ValueError(
                        f"{variable.name}: this input has a grid of its own, so it needs the training size "
                        f"{format_shape(variable.embedded_shape)} and the model's grid, "
                        f"got {format_shape(embedded_shape)}"
                    )
                variable = replace(variable, embedded_shape=embedded_shape)
                node_order = ()
            canonicalizer = Canonicalizer(
                variable,
                self.sample_indices,
                steps,
                coordinates,
                masks.get(variable.name),
                allows_nan=any(reading.masks.get(name, ...) is None for name in ("", variable.name)),
                is_flat=isinstance(geometry.space, Points) if geometry else bool(coordinates and not coordinates.lines),
                node_order=node_order,
                association=reading.associations.get(variable.name),
            )
            result.append(canonicalizer.apply(array.values if array else None, array.lengths if array else ()))
        return tuple(result)

    def _is_truncated(self, side: Side, geometry: Geometry) -> bool:
        space = geometry.space
        return isinstance(space, Grid) and is_truncated_by_stride(space, self.full_shapes[side], self.steps[side])

    def create(self) -> tuple[tuple[Variable, ...], dict[Side, Geometry]]:
        options = self.reading.options
        variables = self.canonicalize(list(self.reading.variables.values()), {})
        geometries = dict(zip(SIDES, create_geometries(variables, self.shapes, self.coordinates, options), strict=True))
        for side, geometry in geometries.items():
            if self._is_truncated(side, geometry):
                geometries[side] = replace(geometry, truncating_stride=options.stride)
        return variables, geometries

    def conform(
        self, schema: DataSchema, needs_output_points: bool
    ) -> tuple[tuple[Variable, ...], dict[Side, Geometry]]:
        reading, variables = self.reading, []
        conformed = conform_geometries(schema, self.shapes, self.coordinates, reading.options, needs_output_points)
        geometries = dict(zip(SIDES, conformed, strict=True))
        shape, trained_shape = geometries["input"].shape, schema.input_geometry.shape
        if "input" not in self.coordinates and isinstance(geometries["input"].space, Grid) and shape != trained_shape:
            if self._is_truncated("input", geometries["input"]):
                raise ValueError(
                    f"{format_option('stride', *reading.options.stride)} drops the last nodes of "
                    f"{format_shape(self.full_shapes['input'])}, so the rest is not the training domain"
                )
            if self.shapes["input"] and shape not in (logged := _logged_shapes.setdefault(schema, set())):
                logged.add(shape)
                logger.info(f"Reading {format_shape(shape)} as the training domain at another resolution.")
        for variable in reading.variables.values():
            geometry = geometries[side := get_side(variable.role)]
            if variable.is_field and not variable.embedded_shape:
                if variable.name not in reading.arrays:
                    variable = replace(variable, layout=variable.layout.with_dim(len(geometry.shape)))
                elif self.shapes[side] != geometry.shape and needs_output_points:
                    found, expected = format_shape(self.shapes[side]), format_shape(geometry.shape)
                    raise ValueError(f"{variable.name}: its grid is {found}, but these inputs give {expected}")
            if variable.association and geometry.point_count is None:
                variable = replace(variable, association=None)
            variables.append(variable)
        return self.canonicalize(variables, geometries), geometries


def check_required_mask(dataset: FunctionDataset, schema: DataSchema) -> None:
    inputs = (variable.values for variable in dataset.variables if variable.role != "output")
    if (
        schema.requires_mask
        and not dataset.has_mask
        and not any(values is not None and np.isnan(values[:8]).any() for values in inputs)
    ):
        raise ValueError(
            f"{format_option('mask')}: the model was fitted with a mask for each sample, so it needs one here too"
        )


def _summarize_source(reading: Reading, seed: int) -> SourceInfo:
    options, sample_dimensions = reading.options, {}
    for name, array in reading.arrays.items():
        sample_dimensions[name] = array.dimensions[reading.variables[name].layout.axes.index("s")]
    return SourceInfo(
        input_points=options.input_points,
        output_points=options.output_points,
        cells=options.cells,
        mask=options.mask,
        times=options.times,
        initial=options.initial,
        group=options.group,
        key=options.key,
        header=options.header,
        seed=seed,
        has_point_rows=reading.has_point_rows,
        has_prepended_initial=reading.has_prepended_initial,
        single_sample_arrays=tuple(
            name for name, d in sample_dimensions.items() if d.labels and not d.name and not reading.arrays[name].table
        ),
        time_units=reading.time_units,
    )


def _select_sample_names(reading: Reading, sample_indices: np.ndarray) -> tuple[str, ...]:
    dimensions = (dimension for array in reading.arrays.values() for dimension in array.dimensions)
    names = next((dimension.labels for dimension in dimensions if dimension.kind == "sample" and dimension.labels), ())
    return tuple(names[index] for index in sample_indices) if len(names) == reading.sample_count else ()


def _has_assumed_axes(reading: Reading) -> bool:
    """Whether both sides have fields, whose grid axes only the shape convention decided."""
    is_labelled = any(array.find_axis("grid") is not None for array in reading.arrays.values())
    if is_labelled or reading.options.axes or reading.coordinates or reading.title:
        return False
    return set(SIDES) <= {v.role for v in reading.variables.values() if v.is_field and not v.embedded_shape}


def build_dataset(
    reading: Reading,
    sample_indices: np.ndarray,
    schema: DataSchema | None = None,
    *,
    seed: int = 0,
    needs_output_points: bool = True,
) -> FunctionDataset:
    """Return the dataset of some samples.

    Args:
        reading: The arrays with their decided axes.
        sample_indices: The samples to take.
        schema: A model's schema to conform to. Without one, the dataset gets geometries of its own.
        seed: That of a random split, for a model to remember.
        needs_output_points: False if nothing will be predicted.
    """
    builder = _DatasetBuilder(reading, sample_indices)
    variables, geometries = builder.conform(schema, needs_output_points) if schema else builder.create()
    times, options = reading.times, reading.options
    if times is not None:
        times = np.broadcast_to(times, (reading.sample_count, times.shape[-1]))[sample_indices]
    dataset = FunctionDataset(
        variables,
        geometries["input"],
        geometries["output"],
        sample_indices,
        sample_names=_select_sample_names(reading, sample_indices),
        times=times,
        groups=None if reading.groups is None else reading.groups[sample_indices],
        gram=reading.gram,
        has_mask=bool(reading.masks),
        has_named_outputs=schema.has_named_outputs if schema else len(options.output or options.trajectory) > 1,
        has_assumed_axes=_has_assumed_axes(reading),
        source=_summarize_source(reading, seed),
        point_rows=reading.point_rows,
        layout_title=reading.title,
        schema=schema,
    )
    if schema:
        check_required_mask(dataset, schema)
    return dataset
