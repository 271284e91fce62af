"""Detect a prediction on a resized grid that depends on a node convention that the fit only assumed."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from flowop.data.dataset import FunctionDataset
from flowop.data.geometry import Geometry
from flowop.messages import format_option, format_percent, format_shape
from flowop.spaces import Grid, Space
from flowop.surrogate.binding import BoundGeometry, bind_geometry
from flowop.surrogate.execution import Binder, Prediction
from flowop.surrogate.metrics import ErrorAccumulator
from flowop.surrogate.state import ModelState

CHECKED_SAMPLE_COUNT = 8
ROUNDOFF_ERROR = 1e-5
"""Relative to the variation of the outputs."""


def _apply_alternative_nodes(space: Space, geometry: Geometry) -> Space:
    if not geometry.alternative_nodes:
        return space
    pairs = zip(space.axes, geometry.alternative_nodes, strict=True)
    return Grid(tuple(replace(axis, nodes=nodes) for axis, nodes in pairs))


def check_node_convention(
    state: ModelState,
    dataset: FunctionDataset,
    predict: Callable[[FunctionDataset, Binder], Iterator[Prediction]],
) -> None:
    """Raise `ValueError` if the alternative convention changes the predictions by more than the validation error.

    Under both conventions the model runs on its training grid, so only the interpolation differs.

    Args:
        state: The model.
        dataset: A few samples, with `alternative_nodes` in a geometry.
        predict: Yields the predictions for a dataset, given a function that binds its geometry.
    """
    validation_errors = state.metrics.get("held_out", {})
    if validation_errors.get("relative_to_variation") is None:
        return
    source, target = state.architecture.source, state.architecture.target
    resized = dataset.input_geometry if dataset.input_geometry.alternative_nodes else dataset.output_geometry
    input_geometry, output_geometry = dataset.input_geometry, dataset.output_geometry
    if input_geometry.space == output_geometry.space:
        input_geometry = output_geometry = resized
    spaces = _apply_alternative_nodes(source, input_geometry), _apply_alternative_nodes(target, output_geometry)
    alternative_state = replace(state, architecture=replace(state.architecture, source=spaces[0], target=spaces[1]))

    def bind_assumed(input_space: Space, output_space: Space, point_count: int | None) -> BoundGeometry:
        return bind_geometry(state, input_space, output_space, point_count, (source, target))

    def bind_alternative(input_space: Space, output_space: Space, point_count: int | None) -> BoundGeometry:
        input_space = _apply_alternative_nodes(input_space, input_geometry)
        output_space = _apply_alternative_nodes(output_space, output_geometry)
        geometry = bind_geometry(alternative_state, input_space, output_space, point_count, spaces)
        return replace(geometry, source=source, target=target)

    accumulator = ErrorAccumulator(state.normalizers[state.output_role].variables)
    for assumed, alternative in zip(predict(dataset, bind_assumed), predict(dataset, bind_alternative), strict=True):
        mean = assumed.geometry.normalizers[state.output_role].mean
        for frames in zip(alternative.frames, assumed.frames, strict=True):
            accumulator.update(*frames, mean)
    differences = accumulator.compute()
    limits = {
        "relative_l2": validation_errors["relative_l2"] or 0,
        "relative_to_variation": max(validation_errors["relative_to_variation"], ROUNDOFF_ERROR),
    }
    if all((differences[name] or 0) > limit for name, limit in limits.items()):
        nodes = list(dict.fromkeys(resized.alternative_nodes))
        suggested = format_option("nodes", *(nodes if len(nodes) == 1 else resized.alternative_nodes))
        raise ValueError(
            f"{format_option('nodes')}: the fit assumed nodes at both ends, but a grid of "
            f"{format_shape(resized.shape)} suggests {suggested}, which changes the prediction by "
            f"{format_percent(differences['relative_l2'])}, more than the validation error of "
            f"{format_percent(validation_errors['relative_l2'])}: "
            f"fit again with {suggested} or {format_option('nodes', 'ends')}"
        )
