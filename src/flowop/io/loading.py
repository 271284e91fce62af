"""Load a dataset from files or from labelled Python objects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from flowop.data.aliases import alias_outputs, restore_output_names
from flowop.data.axes.propagation import is_single_record
from flowop.data.building import build_dataset, check_required_mask
from flowop.data.dataset import FunctionDataset
from flowop.data.dependence import separate_test_samples
from flowop.data.geometry import Geometry, get_bounding_grid
from flowop.data.labelled import LabelledArrays
from flowop.data.options import READ_KEYWORDS, ROLES, ReadOptions
from flowop.data.reading import Reading
from flowop.data.schema import DataSchema
from flowop.data.splits import is_random_fraction, select_subset, select_test_samples
from flowop.io.catalog import Catalog
from flowop.io.collection import open_catalog
from flowop.io.objects import convert_object, is_instance, is_mesh
from flowop.io.reading import read_catalog
from flowop.io.reading.matching import match_catalog
from flowop.messages import check_keywords

Outputs = Literal["required", "optional", "if present"]
_get_labels = attrgetter(
    "name", "role", "layout.channels", "units", "components", "component_units", "categories", "dimension_names"
)


def _get_sample_ranks(schema: DataSchema | None) -> dict[str, int | None]:
    """Return the arrays that a model needs, each with the number of axes of one sample, where that is certain."""
    if schema is None:
        return {}
    source = schema.source
    ranks: dict[str, int | None] = dict.fromkeys((*source.input_points, *source.output_points))
    for variable in schema.variables:
        # A batch of bare states has as many axes as one trajectory.
        is_certain = variable.is_field and "t" not in variable.layout.axes
        is_certain |= variable.name in source.single_sample_arrays
        ranks[variable.name] = len(variable.layout.axes) - 1 if is_certain else None
    return ranks


def _recall_file_options(options: ReadOptions, schema: DataSchema | None) -> ReadOptions:
    """Return the options that decide how files are opened, as in training unless the user states them."""
    if schema is None:
        return options
    recalled: dict[str, Any] = {
        "header": options.header or schema.source.header,
        "group": options.group or schema.source.group,
        "key": options.key or schema.source.key,
    }
    for role in ROLES:
        names = tuple(variable.name for variable in schema.get_variables(role))
        recalled[role] = names and (getattr(options, role) or names)
    return replace(options, **recalled)


def _match(catalog: Catalog, options: ReadOptions, schema: DataSchema, outputs: Outputs, prefer_test: bool) -> Reading:
    has_truth = outputs == "required"
    if outputs == "if present" and not schema.has_trajectories:
        names = options.output or [catalog.find_counterpart(v.name) for v in schema.get_variables("output")]
        inputs = [catalog[name] for v in schema.get_variables("input") if (name := v.name) in catalog]
        has_rows = any(array.find_axis("sample") == 0 and array.shape[0] > 1 for array in inputs)
        # The results on one mesh are not the truth for several rows of parameters.
        has_truth = all(name in catalog and not (has_rows and is_single_record(catalog[name])) for name in names)
    return match_catalog(catalog, options, schema, has_truth=has_truth, prefer_test=prefer_test)


def _build(
    catalog: Catalog,
    options: ReadOptions,
    schema: DataSchema | None,
    seed: int | None,
    outputs: Outputs,
    prefer_test: bool = False,
    keep_training_samples: bool = False,
) -> FunctionDataset:
    seed = seed if seed is not None else schema.source.seed if schema else 0
    aliased = schema and alias_outputs(schema)
    reading = _match(catalog, options, aliased, outputs, prefer_test) if aliased else read_catalog(catalog, options)
    indices, is_test, dataset = select_subset(options.subset, reading.sample_count), None, None
    if options.split:
        groups = None if reading.groups is None else reading.groups[indices]
        is_test = select_test_samples(options.split, len(indices), groups, seed)
        if is_random_fraction(options.split):
            dataset, is_test = separate_test_samples(build_dataset(reading, indices, aliased, seed=seed), is_test, seed)
            indices = dataset.sample_indices
        if schema and not keep_training_samples:
            indices, is_test, dataset = indices[is_test], None, None

    def read_again(other: DataSchema, sample_indices: np.ndarray) -> FunctionDataset:
        changes: dict[str, Any] = {"axes": ()}
        if not reading.title:
            # The coordinates that labels gave are in this dataset's dimension order, which may not be the model's.
            changes |= {"input_points": options.input_points, "output_points": options.output_points}
        for role in ROLES:
            # A role's arrays are matched in their order, unless the model knows them by the same names.
            names = tuple(variable.source_name for variable in reading.variables.values() if variable.role == role)
            changes[role] = () if {variable.name for variable in other.get_variables(role)} <= set(names) else names
        has_truth = len(reading.arrays) == len(reading.variables) and not (schema and schema.has_trajectories)
        matched = match_catalog(catalog, replace(reading.options, **changes), other, has_truth=has_truth)
        return replace(build_dataset(matched, sample_indices, other, seed=seed), paths=paths, read_again=read_again)

    paths, dataset = tuple(catalog.paths), dataset or build_dataset(reading, indices, aliased, seed=seed)
    return replace(restore_output_names(dataset, schema), is_test=is_test, paths=paths, read_again=read_again)


def read_files(
    paths: Sequence[Path],
    options: ReadOptions,
    *,
    schema: DataSchema | None = None,
    seed: int | None = None,
    outputs: Outputs = "required",
    prefer_test: bool = False,
    keep_training_samples: bool = False,
    objects: Mapping[str, LabelledArrays] = {},
) -> FunctionDataset:
    """Return the dataset in some files.

    Args:
        paths: Files, directories or patterns.
        options: Which arrays and samples to read, and how.
        schema: A model's schema to conform to. A split then selects the test samples.
        seed: Of a random split. By default the model's, or 0.
        outputs: Whether a model's outputs are read. Without them, one frame of a trajectory is enough.
        prefer_test: Whether `X_test` replaces a model's `X_train` even where both exist.
        keep_training_samples: Whether a split keeps all samples despite a schema, as further training needs.
        objects: The arrays of Python objects to read with the files.
    """
    file_options, ranks = _recall_file_options(options, schema), _get_sample_ranks(schema)
    catalog = open_catalog(paths, file_options, ranks, objects=objects, is_key_optional=not options.key)
    return _build(catalog, options, schema, seed, outputs, prefer_test, keep_training_samples)


def _is_placed_alike(geometry: Geometry, trained: Geometry) -> bool:
    if geometry.space.is_per_sample and trained.space.is_per_sample:
        is_same_space = get_bounding_grid(geometry.space) == get_bounding_grid(trained.space)
    else:
        is_same_space = geometry.space == trained.space
    return is_same_space and geometry.transform == trained.transform and geometry.is_query_only == trained.is_query_only


def conform_dataset(dataset: FunctionDataset, schema: DataSchema) -> FunctionDataset:
    """Return the dataset under a model's names, and in its order, units and coordinates."""
    if dataset.schema is schema:
        return dataset
    if dataset.has_trajectories != schema.has_trajectories:
        kind = "trajectories" if schema.has_trajectories else "pairs of inputs and outputs"
        raise ValueError(f"the model was fitted on {kind}, and this dataset holds none")
    labels, expected = (list(map(_get_labels, variables)) for variables in (dataset.variables, schema.variables))
    geometries = (dataset.input_geometry, schema.input_geometry), (dataset.output_geometry, schema.output_geometry)
    is_placed_alike = all(_is_placed_alike(*pair) for pair in geometries)
    if labels == expected and is_placed_alike and dataset.source.time_units == schema.source.time_units:
        check_required_mask(dataset, schema)
        return replace(dataset, schema=schema)
    if dataset.read_again is None:
        raise ValueError("this dataset was read for another model: load it again, with like= this one")
    return replace(dataset.read_again(schema, dataset.sample_indices), is_test=dataset.is_test)


def load_dataset(source: Any, *, like: Any = None, seed: int | None = None, **options: Any) -> FunctionDataset:
    """Read files or labelled objects as the command does.

    Args:
        source: A path, directory or pattern, a DataFrame, an xarray Dataset or a pyvista mesh; a list of these; or a
            dict from names to arrays, or from case names to meshes.
        like: A fitted model. The data is then matched to its names, axes, units and domain, and may lack its outputs.
        seed: Seeds a random `split`. By default that of the model, or 0.
        **options: The command's reading options: `input`, `output`, `input_points`, `output_points`, `cells`, `mask`,
            `gram`, `trajectory`, `times`, `initial`, `parameters`, `forcing`, `axes`, `periodic`, `extent`, `nodes`,
            `stride`, `subset`, `split`, `group`, `key`, `each` and `header`.

    >>> dataset = load_dataset({"load": np.arange(4.0), "u": np.ones((4, 9))}, input="load", output="u", axes="u=sx")
    >>> len(dataset), dataset["u"].values.shape
    (4, (4, 9, 1))
    """
    check_keywords("load_dataset", options, [*READ_KEYWORDS, "like", "seed"])
    read_options = ReadOptions.from_keywords(options)
    schema = getattr(like, "schema", None)
    if like is not None and not isinstance(schema, DataSchema):
        raise ValueError(f"like: expected a fitted model, got {type(like).__name__}")
    sources = _flatten_sources(source)
    paths = [Path(entry) for entry in sources if isinstance(entry, str | PathLike)]
    objects = _convert_sources([entry for entry in sources if not isinstance(entry, str | PathLike)], read_options)
    return read_files(paths, read_options, schema=schema, seed=seed, outputs="if present", objects=objects)


def _flatten_sources(source: Any) -> list[Any]:
    return (
        [entry for part in source for entry in _flatten_sources(part)] if isinstance(source, list | tuple) else [source]
    )


def _convert_sources(sources: Sequence[Any], options: ReadOptions) -> dict[str, LabelledArrays]:
    """Return the arrays of each object, by a name that stands for a file name."""
    members: dict[str, LabelledArrays] = {}
    for index, entry in enumerate(sources):
        if is_instance(entry, "xarray", "DataArray") and entry.name is not None:
            entry = entry.to_dataset()
        elif is_instance(entry, "pandas", "Series"):
            entry = entry.to_frame()
        if not isinstance(entry, Mapping) or is_instance(entry, "xarray", "Dataset"):
            name = "table" if is_instance(entry, "pandas", "DataFrame") and "table" not in members else str(index)
            members[name] = convert_object("source", entry, options)
        elif entry and all(map(is_mesh, entry.values())):
            members |= {str(name): convert_object(name, mesh, options) for name, mesh in entry.items()}
        else:
            members[str(index)] = _convert_mapping(entry, options)
    return members


def _convert_mapping(mapping: Mapping[str, Any], options: ReadOptions) -> LabelledArrays:
    arrays = {}
    for name, value in mapping.items():
        for part, array in convert_object(name, value, options).items():
            arrays[f"{name}/{part}" if part else name] = array.prefix_references(f"{name}/")
    return arrays
