"""Plan the resolutions of training. Most steps run on two coarser ones, where a step is several times cheaper."""

import math
from collections.abc import Sequence

import msgspec

from flowop.data.geometry import get_bounding_grid
from flowop.fitting.planning.plan import StagePlan
from flowop.fitting.planning.spectra import compute_restriction_error
from flowop.models.registry import ModelSpec
from flowop.options import FitOptions
from flowop.spaces import Grid, Points
from flowop.training import Samples

# Each of these has an entry for one, two and three dimensions.
COARSEST_AXIS_SIZES = (64, 16, 12)
CLOUD_SIZES = ((512, 128), (2048, 512), (4096, 1024))
"""The points of a cloud in the middle stage and in the coarsest."""
COARSEST_STAGE_END = 0.45
PROBE_SAMPLES = 8
MAX_TRAINED_POINTS = 2**19
TRAINED_POINTS_PER_SECOND = 5000
"""Beyond both limits, one step would take much of a time budget, so the full resolution serves only for validation."""


def _choose_batch_size(spec: ModelSpec, samples: Samples, point_count: int, has_modes: bool) -> int:
    size = spec.default_batch_size or min(16, round(256 / point_count**0.5))
    # On a few points a step is nearly all overhead, so plentiful samples can come in larger batches.
    size = max(size, min(64, 768 // point_count, len(samples) // 200))
    if samples.source.is_per_sample and has_modes:
        size = max(1, size // 2)
    if samples.inputs.device.type != "cpu":
        size = max(size, min(32, 2**18 // point_count))
    return max(1, min(size, len(samples) // 8))


def _find_coarser_grid(probe: Samples, axis_size: int, max_axis_size: float, tolerance: float) -> Grid | None:
    """Return the first grid from `axis_size` nodes up that holds the data to `tolerance`, if one halves the cost."""
    fine_grid = get_bounding_grid(probe.source)
    while axis_size <= max_axis_size:
        grid = fine_grid.resize([min(size, axis_size) for size in fine_grid.shape])
        if math.prod(grid.shape) > math.prod(fine_grid.shape) / 1.9:
            break
        input_error = compute_restriction_error(probe.inputs[:], fine_grid, grid)
        output_error = compute_restriction_error(probe.targets[:], fine_grid, grid)
        # The input may lose more than the output, since most maps smooth it.
        if output_error <= tolerance and input_error <= min(0.5, 20 * tolerance):
            return grid
        axis_size = math.ceil(1.5 * axis_size)
    return None


def _plan_coarser_grids(samples: Samples, fine_grid: Grid, modes: Sequence[int]) -> list[tuple[Grid, float]]:
    """Return up to two grids, the finer first, each with the progress at which training leaves it."""
    probe, grids = samples.take_first(PROBE_SAMPLES), []
    coarsest_size = max(COARSEST_AXIS_SIZES[fine_grid.dim - 1], max(modes, default=0) + 2)
    geometric_mean = round((coarsest_size * max(fine_grid.shape)) ** 0.5)
    middle_size = max(2 * coarsest_size, min(4 * coarsest_size, geometric_mean))
    if grid := _find_coarser_grid(probe, 2 * coarsest_size, middle_size, 1e-3):
        grids.append((grid, 0.95))
    elif grid := _find_coarser_grid(probe, middle_size, 8 * middle_size, 0.08):
        grids.append((grid, 0.85))
    if grid := _find_coarser_grid(probe.restrict(grid) if grid else probe, coarsest_size, middle_size, 0.2):
        grids.append((grid, COARSEST_STAGE_END))
    return grids


def plan_stages(
    spec: ModelSpec, samples: Samples, modes: Sequence[int], options: FitOptions, *, allows_coarsening: bool
) -> list[StagePlan]:
    """Return the stages from the coarsest to the full resolution."""
    stages: list[StagePlan] = []

    def add_stage(point_count: int, end: float, shape: tuple[int, ...] | None = None, size: int | None = None) -> None:
        batch_size = int(options.batch or _choose_batch_size(spec, samples, point_count, bool(modes)))
        stages.insert(0, StagePlan(min(batch_size, len(samples)), end, point_count, shape, size))

    add_stage(samples.point_count, 1.0)
    source, spaces = samples.source, (samples.source, samples.target)
    if spec.has_fixed_source or not source.dim or not allows_coarsening:
        return stages
    largest_cloud = max((space.shape[0] for space in spaces if isinstance(space, Points)), default=0)
    largest_grid = max((math.prod(space.shape) for space in spaces if isinstance(space, Grid)), default=0)
    for cloud_size, end_progress in zip(CLOUD_SIZES[source.dim - 1], (0.92, COARSEST_STAGE_END), strict=True):
        if largest_cloud > 1.9 * cloud_size:
            add_stage(max(cloud_size, largest_grid), end_progress, size=cloud_size)
    if isinstance(source, Grid) and source == samples.target and not samples.has_missing:
        for grid, end_progress in _plan_coarser_grids(samples, source, modes):
            add_stage(math.prod(grid.shape), end_progress, shape=grid.shape)
    max_trained_points = max(MAX_TRAINED_POINTS, TRAINED_POINTS_PER_SECOND * (options.seconds or math.inf))
    if len(stages) > 1 and samples.point_count > max_trained_points and samples.inputs.device.type == "cpu":
        stages[-2] = msgspec.structs.replace(stages[-2], end_progress=1.0)
    return stages
