"""Reject a reading whose fit would need more memory than the machine has, before anything is allocated."""

import math

from flowop.data.dataset import FunctionDataset
from flowop.data.indexing import get_memory_limit
from flowop.data.variable import Variable
from flowop.messages import format_option, format_shape
from flowop.models.registry import DEFAULT_NETWORK, get_spec
from flowop.options import FitOptions

STATISTICS_BYTES = 64
"""For each value of one sample: the float64 sums, means and temporaries of a normalizer."""
SUBSAMPLE_COUNT = 16
"""Planning, validation and calibration each hold at least this many samples at once, if there are so many."""
SUBSAMPLE_BYTES = 12
"""For each value of those samples: it is read in float64 and kept in float32."""
ACTIVATION_BYTES = 8
"""For each point, latent channel and layer of a training batch: two float32 values for the backward pass."""


def _count_stacked_values(dataset: FunctionDataset, variable: Variable) -> int:
    """Return the values of one frame of one sample. A vector is repeated at every point."""
    return math.prod(dataset.get_geometry(variable.role).space.shape) * variable.channel_count


def estimate_memory(dataset: FunctionDataset, options: FitOptions, *, trains_on_cpu: bool) -> dict[str, int]:
    """Return lower bounds of the bytes of the fit's largest arrays, by their description."""
    frame_size = sum(_count_stacked_values(dataset, variable) for variable in dataset.variables)
    sizes = {"the statistics of every channel at every point": STATISTICS_BYTES * frame_size}
    if dataset.has_trajectories:
        frame_count = dataset.get_values("trajectory")[0].shape[1]
        sequences = dataset.get_variables("trajectory", "forcing")
        value_count = frame_count * sum(_count_stacked_values(dataset, variable) for variable in sequences)
        count = min(max(1, len(dataset) - 1), 4)
        sizes[f"{count} trajectories of {frame_count:,} frames"] = 2 * SUBSAMPLE_BYTES * count * value_count
    else:
        count = min(len(dataset), SUBSAMPLE_COUNT)
        sizes[f"{count} samples with every channel at every point"] = SUBSAMPLE_BYTES * count * frame_size

    spec = DEFAULT_NETWORK if options.model == "auto" else get_spec(options.model)
    if trains_on_cpu and not spec.has_fixed_source:
        point_count = math.prod(dataset.input_geometry.space.shape)
        batch_size = min(options.batch or 1, len(dataset))
        latent_count = (options.width or spec.default_width) * (options.depth or spec.default_depth)
        sizes[f"a training batch of size {batch_size}"] = ACTIVATION_BYTES * batch_size * point_count * latent_count
    return sizes


def check_memory(dataset: FunctionDataset, options: FitOptions, *, trains_on_cpu: bool) -> None:
    """Raise `ValueError` if the fit needs more memory than the machine has, and name the largest variable."""
    sizes, limit = estimate_memory(dataset, options, trains_on_cpu=trains_on_cpu), get_memory_limit()
    if (total := sum(sizes.values())) <= limit:
        return
    variable = max(dataset.variables, key=lambda variable: _count_stacked_values(dataset, variable))
    points = format_shape(dataset.get_geometry(variable.role).space.shape or (1,))
    if variable.is_field:
        reading = f"{variable.channel_count:,} channels on {points} points"
        advice = f"if an axis of samples or frames was read as channels or points, state {format_option('axes')}"
    else:
        reading = f"a vector of {variable.channel_count:,} values that is repeated at each of {points} points"
        advice = f"if it is a field, state its {format_option('axes')}"
    raise ValueError(
        f"the fit needs at least {total / 1e9:,.1f} GB of memory, most of it for {max(sizes, key=sizes.__getitem__)}, "
        f"and the limit is {limit / 1e9:,.1f} GB. {variable.name} is read as {reading} "
        f"(axes {variable.layout.axes}): {advice}, or else keep fewer points with {format_option('stride')}"
    )
