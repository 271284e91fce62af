"""Planar views of one sample: an image, slices of a volume, projections of a surface, or space against time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from flowop.data.layout import GRID_LETTERS
from flowop.report import rasters
from flowop.report.pictures import format_numbers
from flowop.report.rasters import NO_NODE
from flowop.report.samples import ScoredSamples
from flowop.spaces import Points

PLANES = ((0, 1), (0, 2), (1, 2))


class Projection(NamedTuple):
    caption: str
    index_map: np.ndarray
    """Into one channel's flattened (frames, *points)."""


def _format_ranges(names: Sequence[str], positions: Sequence[np.ndarray]) -> str:
    ranges = [" to ".join(format_numbers(np.nanmin(line), np.nanmax(line))) for line in positions]
    return f"{names[0]} horizontal, {ranges[0]}; {names[1]} vertical, {ranges[1]}"


def _format_slice(axis: int, position: float, positions: np.ndarray) -> str:
    return f"Slice at {GRID_LETTERS[axis]} = {format_numbers(position, positions.min(), positions.max())[0]}"


def _project_grid(axis_positions: list[np.ndarray], peak_index: int) -> Iterator[Projection]:
    shape = [len(positions) for positions in axis_positions]
    peak, node_indices = np.unravel_index(peak_index, shape), np.arange(np.prod(shape)).reshape(shape)
    for plane in PLANES if len(shape) == 3 else PLANES[:1]:
        plane_positions, plane_nodes = [axis_positions[axis] for axis in plane], node_indices
        caption = _format_ranges([GRID_LETTERS[axis] for axis in plane], plane_positions)
        if len(shape) == 3:
            normal = 3 - sum(plane)
            plane_nodes = node_indices.take(peak[normal], normal)
            caption = (
                f"{_format_slice(normal, axis_positions[normal][peak[normal]], axis_positions[normal])}: {caption}"
            )
        yield Projection(caption, plane_nodes.ravel()[rasters.rasterize_grid(*plane_positions)])


def _project_cloud(samples: ScoredSamples, padded_cloud: np.ndarray, peak_index: int) -> Iterator[Projection]:
    valid_indices = np.flatnonzero(~np.isnan(padded_cloud[:, 0]))
    cloud, peak, shape = padded_cloud[valid_indices], padded_cloud[peak_index], samples.dataset.output_geometry.shape
    sides = np.ptp(cloud, axis=0)
    planes: Sequence[tuple[int, int]] = PLANES[:1] if len(sides) == 2 else PLANES
    # A planar mesh is often stored with a constant third coordinate.
    if len(sides) == 3 and sides.min() <= 1e-6 * sides.max():
        planes = [PLANES[2 - sides.argmin()]]
    for plane in planes:
        caption = _format_ranges([GRID_LETTERS[axis] for axis in plane], [cloud[:, axis] for axis in plane])
        normal = 3 - sum(plane)
        if len(planes) == 1 and len(shape) == 2 and len(cloud) == len(padded_cloud):
            index_map = rasters.rasterize_curvilinear_grid(cloud[:, plane].reshape(*shape, 2))
        elif len(planes) == 1:
            index_map = rasters.rasterize_cloud(cloud[:, plane])
        elif isinstance(samples.space, Points) and samples.space.intrinsic_dim == 3:
            caption = f"{_format_slice(normal, peak[normal], cloud[:, normal])}: {caption}"
            index_map = rasters.rasterize_cloud(cloud, plane, peak)
        else:
            side = 1 if peak[normal] >= np.median(cloud[:, normal]) else -1
            caption = f"View from {'+' if side > 0 else '−'}{GRID_LETTERS[normal]}: {caption}"
            index_map = rasters.rasterize_surface(cloud, plane, side)
        yield Projection(caption, np.append(valid_indices, NO_NODE)[index_map])


def _project_line_against_time(positions: np.ndarray, times: np.ndarray) -> Projection:
    valid_indices = np.flatnonzero(~np.isnan(positions))
    index_map = rasters.rasterize_grid(positions[valid_indices], times, to_scale=False)
    point_indices, frame_indices = np.divmod(index_map, len(times))
    caption = _format_ranges(["x", "time"], [positions, times])
    return Projection(caption, frame_indices * len(positions) + valid_indices[point_indices])


def project_sample(samples: ScoredSamples, index: int, channels: list[int]) -> list[Projection]:
    """Return the views of one sample. A slice passes through the point with the largest error.

    Args:
        samples: The scored samples.
        index: The sample's position among them.
        channels: Field channels that lie on the same nodes.
    """
    nodes = samples.get_nodes(index, channels[0])
    times = None if samples.times is None else samples.times[index]
    if times is not None and samples.space.dim == 1:
        return [_project_line_against_time(np.ravel(nodes), times)]
    scale = samples.channel_scales[channels]
    scaled_errors = np.abs(samples.error[index][..., channels]) / np.where(scale, scale, 1)
    point_errors = np.nan_to_num(scaled_errors, nan=-1).max((0, -1)).ravel()
    peak_index = int(point_errors.argmax())
    if isinstance(nodes, list):
        projections = _project_grid(nodes, peak_index)
    else:
        projections = _project_cloud(samples, nodes, peak_index)
    if times is None:
        return list(projections)
    caption, index_map = next(projections)
    return [
        Projection(
            f"Time {times[frame]:.4g} · {caption}",
            np.where(index_map == NO_NODE, NO_NODE, index_map + frame * len(point_errors)),
        )
        for frame in sorted({0, len(times) // 2, len(times) - 1})
    ]
