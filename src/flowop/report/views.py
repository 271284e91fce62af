"""Pictures of the best, median and worst samples, for each output channel."""

from functools import cache
from typing import Any

import numpy as np

from flowop.data.mesh import Association
from flowop.data.variable import Variable
from flowop.report import charts
from flowop.report.pictures import ColorScale, format_numbers, render_field
from flowop.report.projections import Projection, project_sample
from flowop.report.rasters import NO_NODE
from flowop.report.samples import ScoredSamples
from flowop.surrogate.metrics import get_component_names

MAX_CHANNELS = 6
MAX_PICTURE_ROWS = 9
"""For one sample, over all its channels."""
MAX_PICTURE_BYTES = 1_500_000

View = dict[str, Any]


def _sort_channels_by_error(samples: ScoredSamples) -> list[int]:
    """Return the channels that vary, by decreasing error relative to their variation, with one of each output first."""
    channel_count = samples.truth.shape[-1]
    error, variation = (
        np.linalg.norm(np.nan_to_num(values).reshape(-1, channel_count), axis=0)
        for values in (samples.error, samples.truth - samples.training_mean)
    )
    order = np.argsort(-error / np.where(variation, variation, np.inf), kind="stable")
    channels = [int(channel) for channel in order if not samples.is_constant[channel]]
    worst_channels = set({samples.channel_variables[channel].name: channel for channel in reversed(channels)}.values())
    return sorted(channels, key=lambda channel: channel not in worst_channels)


def _render_row(projection: Projection, truth: np.ndarray, prediction: np.ndarray) -> dict[str, Any]:
    caption, index_map = projection
    visible_indices = index_map[index_map != NO_NODE]
    if np.isnan(truth.ravel()[visible_indices]).all():
        return {"caption": f"{caption}: no values"}
    # The scales span the whole frame, since a peak can be narrower than a pixel.
    error, frame_size = prediction - truth, truth[0].size
    frames = slice(visible_indices.min() // frame_size, visible_indices.max() // frame_size + 1)
    value_scale, error_scale = ColorScale.from_values(truth[frames]), ColorScale.from_errors(error[frames])
    pictures = {
        "Truth": render_field(truth, index_map, value_scale),
        "Prediction": render_field(prediction, index_map, value_scale),
        "Error": render_field(error, index_map, error_scale),
    }
    return {"caption": caption, "pictures": pictures, "scales": [value_scale, error_scale]}


def _render_scalar(samples: ScoredSamples, channel: int) -> View:
    """Render a channel of a vector variable, which was broadcast over the points."""
    truth, prediction = (
        np.fmax.reduce(values[..., channel].reshape(*values.shape[:2], -1), -1)
        for values in (samples.truth, samples.prediction)
    )
    ranked, times = samples.ranked_indices, samples.times
    if times is not None:
        curves = {rank: charts.plot_curves(times[i], truth[i], prediction[i], "Time") for rank, i in ranked.items()}
        return {"curves": curves}
    truth, prediction = truth[:, 0], prediction[:, 0]
    table = {
        rank: [*format_numbers(truth[i], prediction[i]), *format_numbers(prediction[i] - truth[i])]
        for rank, i in ranked.items()
        if not np.isnan(truth[i])
    }
    return {"parity": charts.plot_parity(truth, prediction, ranked), "table": table}


def _render_curves(samples: ScoredSamples, channel: int) -> View:
    curves = {}
    for rank, index in samples.ranked_indices.items():
        truth, prediction = samples.truth[index, 0, :, channel], samples.prediction[index, 0, :, channel]
        curves[rank] = charts.plot_curves(np.ravel(samples.get_nodes(index, channel)), truth, prediction, "x")
    return {"curves": curves}


def _render_fields(samples: ScoredSamples, channel: int, projections: dict[str, list[Projection]]) -> View:
    rows = {}
    for rank, index in samples.ranked_indices.items():
        truth, prediction = samples.truth[index, ..., channel], samples.prediction[index, ..., channel]
        rows[rank] = [_render_row(projection, truth, prediction) for projection in projections[rank]]
    return {"fields": rows}


def _list_components(variable: Variable, is_on_mesh: bool) -> list[str]:
    """Return the names in the file. Without any, a mesh's vectors are named as in ParaView, and tensors by index."""
    if variable.components and (names := get_component_names(variable)):
        return names
    if variable.component_shape:
        return [f"component {index}" for index in np.ndindex(variable.component_shape)]
    if is_on_mesh and variable.is_field and variable.layout.channels == 3:
        return ["X", "Y", "Z"]
    return [f"channel {index}" for index in range(variable.layout.channels)]


def _format_component(samples: ScoredSamples, channel: int) -> str:
    """Name a channel within its variable, or return an empty string if that has only one."""
    variable = samples.channel_variables[channel]
    component, part = divmod(
        channel - samples.channel_variables.index(variable), 2 if variable.layout.is_complex else 1
    )
    names = _list_components(variable, bool(samples.dataset.output_geometry.meshes))
    words = [names[component]] if len(names) > 1 else []
    if variable.layout.is_complex:
        words.append(("real part", "imaginary part")[part])
    return ", ".join(words)


def list_constant_channels(samples: ScoredSamples) -> list[str]:
    """Return the names of the channels that `render_views` skips because they do not vary."""
    return [
        f"{samples.channel_variables[channel].name} {_format_component(samples, channel)}".strip()
        for channel in np.flatnonzero(samples.is_constant).tolist()
    ]


def render_views(samples: ScoredSamples) -> list[View]:
    """Return the template's data for each channel or, if there are many, for those with the largest errors."""
    variables = samples.channel_variables

    @cache
    def project_ranked_samples(association: Association | None) -> dict[str, list[Projection]]:
        channels = [
            channel for channel in samples.normalizer.field_channels if variables[channel].association == association
        ]
        return {rank: project_sample(samples, index, channels) for rank, index in samples.ranked_indices.items()}

    views: dict[int, View] = {}
    row_count = byte_count = 0
    for channel in _sort_channels_by_error(samples)[:MAX_CHANNELS]:
        variable = variables[channel]
        if not variable.is_field:
            view = _render_scalar(samples, channel)
        elif samples.space.dim == 1 and samples.truth.shape[1] == 1:
            view = _render_curves(samples, channel)
        else:
            projections = project_ranked_samples(variable.association)
            row_count += max(map(len, projections.values()))
            if row_count > MAX_PICTURE_ROWS:
                break
            view = _render_fields(samples, channel, projections)
        byte_count += len(str(view))
        if views and byte_count > MAX_PICTURE_BYTES:
            break
        views[channel] = view | {"name": variable.name, "component": _format_component(samples, channel)}
    return [views[channel] for channel in sorted(views)]
