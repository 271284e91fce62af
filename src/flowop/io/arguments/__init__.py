"""The arguments of `fit`, `predict` and their counterparts as a dataset: they are read like the arrays of a file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flowop.data.checks import check_training_size
from flowop.data.dataset import FunctionDataset
from flowop.data.options import ReadOptions
from flowop.data.reading import Reading
from flowop.data.schema import DataSchema
from flowop.io.arguments.cache import read_with_cache
from flowop.io.arguments.collector import ArgumentCollector, Arrays, Mask, PointsArgument
from flowop.io.loading import conform_dataset

__all__ = ["Arrays", "Mask", "PointsArgument", "read_pairs", "read_trajectories"]

_DEFAULT_OPTIONS = ReadOptions()


def _accept_dataset(
    dataset: FunctionDataset, schema: DataSchema | None, others: Mapping[str, Any], options: ReadOptions
) -> FunctionDataset:
    stated = [name for name, value in others.items() if value is not None]
    stated += [name for name, value in vars(options).items() if value != getattr(_DEFAULT_OPTIONS, name)]
    if stated:
        raise ValueError(f"{stated[0]}: a dataset has been read already, so give this to load_dataset")
    if schema:
        return conform_dataset(dataset, schema)
    check_training_size(dataset)
    return dataset


def _prepare_for_fit(dataset: FunctionDataset, targets: Arrays) -> FunctionDataset:
    check_training_size(dataset)
    return replace(dataset, has_named_outputs=isinstance(targets, Mapping) or dataset.has_named_outputs)


def read_pairs(
    x: Arrays,
    y: Arrays = None,
    *,
    input_points: PointsArgument = None,
    output_points: PointsArgument = None,
    mask: Mask = None,
    groups: Any = None,
    gram: Any = None,
    options: ReadOptions = _DEFAULT_OPTIONS,
    schema: DataSchema | None = None,
    needs_output_points: bool = True,
) -> FunctionDataset:
    """Return the dataset of inputs `x` and outputs `y`, conformed to `schema` if there is one."""
    others = dict(y=y, input_points=input_points, output_points=output_points, mask=mask, groups=groups, gram=gram)  # noqa: C408
    if isinstance(x, FunctionDataset):
        return _accept_dataset(x, schema, others, options)

    def read() -> tuple[FunctionDataset, Reading]:
        collector = ArgumentCollector(schema)
        collector.add_variables("x", "input", x)
        collector.add_variables("y", "output", y)
        collector.add_points("input_points", "input_points", input_points)
        collector.add_points("output_points", "output_points", output_points)
        collector.add_masks(mask)
        collector.add_array("groups", "group", groups)
        collector.add_array("gram", "gram", gram)
        return collector.build(options, y is not None, needs_output_points)

    if schema:
        return read_with_cache(schema, {"input": x, **others}, needs_output_points, read)
    if y is None:
        raise ValueError("y: a fit needs outputs, unless x is a dataset from load_dataset")
    return _prepare_for_fit(read()[0], y)


def read_trajectories(
    u: Arrays,
    *,
    times: Any = None,
    parameters: Arrays = None,
    forcing: Arrays = None,
    points: PointsArgument = None,
    mask: Mask = None,
    groups: Any = None,
    options: ReadOptions = _DEFAULT_OPTIONS,
    schema: DataSchema | None = None,
    history: int | None = None,
) -> FunctionDataset:
    """Return the dataset of trajectories `u` or, given a `history`, of the frames from which a rollout starts."""
    others = {"times": times, "points": points, "mask": mask, "groups": groups}
    drivers = {"parameters": parameters, "forcing": forcing}
    if isinstance(u, FunctionDataset):
        return _accept_dataset(u, schema, others | drivers, options)
    if u is None:
        raise ValueError("u: expected trajectories, got None")

    def read() -> tuple[FunctionDataset, Reading]:
        collector = ArgumentCollector(schema)
        collector.add_variables("u", "trajectory", u)
        collector.add_variables("parameters", "parameters", parameters)
        collector.add_variables("forcing", "forcing", forcing)
        collector.add_points("points", "input_points", points)
        collector.add_masks(mask)
        collector.add_array("times", "times", times)
        collector.add_array("groups", "group", groups)
        return collector.build(options, has_truth=history is None)

    if schema is None:
        return _prepare_for_fit(read()[0], u)
    dataset = read_with_cache(schema, {"trajectory": u, **drivers, **others}, history, read)
    if history is None:
        return dataset
    for variable, values in zip(dataset.get_variables("trajectory"), dataset.get_values("trajectory"), strict=True):
        if values.shape[1] != history:
            raise ValueError(f"{variable.name}: the model starts from {history} frames, got {values.shape[1]}")
    return replace(dataset, times=None)
