"""Choose a network's size and its training from the properties of the data and the budget."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from flowop.data.geometry import get_bounding_grid
from flowop.fitting.planning.plan import StagePlan, TrainingPlan
from flowop.fitting.planning.spectra import count_required_modes
from flowop.fitting.planning.stages import COARSEST_STAGE_END, plan_stages
from flowop.fitting.preparation.splits import DEFAULT_SECONDS
from flowop.fitting.preparation.task import FitTask
from flowop.fitting.preparation.warm_start import inherit_architecture
from flowop.models.registry import ModelSpec
from flowop.options import FitOptions
from flowop.spaces import Grid, Points, Space
from flowop.spaces.fourier import get_max_wavenumber
from flowop.surrogate.devices import has_fast_bfloat16
from flowop.training.samples import GRADIENT_LOSS_WEIGHT, Samples
from flowop.training.stages import estimate_samples_per_second

MAX_DEFAULT_EPOCHS = 1000
# The modes along each axis, in one, two and three dimensions.
BOUNDED_MODES = (24, 12, 8)
PERIODIC_MODES = (24, 8, 8)
CLOUD_MODES = (24, 8, 6)
MAX_MODES = (128, 32, 16)
LONG_FIT_GRADIENT_LOSS_WEIGHT = 3
WARM_START_RATE_FACTOR = 0.3
"""Scales the learning rate, so that the first steps do not destroy the pretrained weights."""


def _plan_modes(spec: ModelSpec, task: FitTask) -> tuple[int, ...]:
    """Few modes train fastest, so a grid gets more than the default only where its data needs them."""
    samples, dim = task.training_samples, task.source.dim
    if not dim or not spec.is_spectral or task.is_query_only:
        return ()
    if task.options.modes:
        return (task.options.modes,) * dim
    if isinstance(samples.source, Points):
        return (CLOUD_MODES[dim - 1],) * dim
    # The spectra are comparable only on one complete grid, and advection moves detail without modes.
    if samples.target != samples.source or samples.has_missing or samples.has_drift:
        return (BOUNDED_MODES[dim - 1],) * dim
    grid = get_bounding_grid(samples.source)
    defaults = [(PERIODIC_MODES if axis.periodic else BOUNDED_MODES)[dim - 1] for axis in grid.axes]
    pairs = zip(defaults, count_required_modes(samples, grid), strict=True)
    return tuple(min(max(default, required), MAX_MODES[dim - 1]) for default, required in pairs)


def _plan_work(task: FitTask, stages: Sequence[StagePlan]) -> tuple[int | None, float]:
    """Return the epochs, unless the budget is a time, and about how many seconds the work takes on two cores."""
    options = task.options
    if options.seconds is not None:
        return None, options.seconds * (1 if task.device.type == "cpu" else 4)
    fractions = np.diff([0, *(stage.end_progress for stage in stages)])
    rates = [estimate_samples_per_second(stage.batch_size, stage.point_count) for stage in stages]
    epoch_seconds = len(task.training_samples) / float(fractions @ rates)
    epochs = int(options.epochs or max(1, min(round(DEFAULT_SECONDS / epoch_seconds), MAX_DEFAULT_EPOCHS)))
    return epochs, epochs * epoch_seconds


def choose_growth_factor(seconds: float) -> float:
    """Return how much wider and deeper than its default a model can be, for work of this duration."""
    return 1 if seconds < 150 else 1.5 if seconds < 1000 else 2


def _count_resolved_modes(space: Space) -> list[int]:
    if isinstance(space, Grid):
        return [2 * get_max_wavenumber(axis) for axis in space.axes]
    return [max(2, 2 * int(space.shape[0] ** (1 / space.dim) / 2))] * space.dim


def _measure_difference_scales(samples: Samples) -> tuple[float, ...] | None:
    """Return the typical first and second differences of the input, if the output is rougher and may follow them."""
    inputs, outputs = samples.take_subsample()
    input_roughness, output_roughness = ((v.diff(2, 1).norm() / v.norm()).item() for v in (inputs, outputs))
    if not output_roughness > 2 * input_roughness:
        return None
    scales = (inputs.diff(order, 1).square().mean((0, 1)).sqrt().nan_to_num() for order in (1, 2))
    return tuple(max(1e-3, scale.max().item()) for scale in scales)


def _plan_hyperparameters(spec: ModelSpec, task: FitTask, modes: tuple[int, ...], growth: float) -> dict[str, Any]:
    samples, options = task.training_samples, task.options
    channel_count = max(values.shape[-1] for values in samples.take_subsample())
    width = spec.default_width * (0.5 if samples.has_drift else 1 if modes or not spec.is_spectral else 2)
    # One time step on a line is a mild map, which gains more from further updates than from size.
    size_factor = growth * (0.75 if task.time_stepping and task.source.dim == 1 else 1)
    # A mode that the training grid cannot resolve would stay untrained, and then act on a finer grid.
    mode_counts = tuple(
        max(1, min(int(options.modes or round(count * growth**0.5)), resolved_count))
        for count, resolved_count in zip(modes, _count_resolved_modes(samples.source), strict=False)
    )
    return {
        "width": int(options.width or max(round(width * size_factor), min(128, 2 * channel_count))),
        "depth": int(options.depth or round(spec.default_depth * size_factor)),
        "modes": mode_counts,
        "difference_scales": _measure_difference_scales(samples) if spec.uses_input_differences else None,
        "continuous": bool(options.continuous),
        "slope": float(options.slope),
        "kernel": options.kernel,
        "radius": float(options.radius),
    }


def _uses_low_precision(spec: ModelSpec, task: FitTask, width: int, stage: StagePlan) -> bool:
    if task.options.precision != "auto":
        return task.options.precision == "bfloat16"
    # On small or narrow products, the casts cost more than bfloat16 saves.
    is_large = width >= 24 and stage.batch_size * stage.point_count >= 2**13
    return spec.is_spectral and is_large and has_fast_bfloat16(task.device)


def _choose_learning_rate(spec: ModelSpec, options: FitOptions, growth: float, is_warm_start: bool) -> float:
    # At the default rate, a larger model diverges.
    rate = spec.default_learning_rate / growth**2
    return float(options.learning_rate or (WARM_START_RATE_FACTOR * rate if is_warm_start else rate))


def plan_training(spec: ModelSpec, task: FitTask, **fixed_hyperparameters: Any) -> TrainingPlan:
    """Return the plan of one network. `fixed_hyperparameters`, such as the ranks, replace the planned ones."""
    samples, options, start = task.training_samples, task.options, task.start
    modes = _plan_modes(spec, task)
    # A coarser grid would make a pretrained model forget its fine detail.
    stages = plan_stages(spec, samples, modes, options, allows_coarsening=start is None)
    epochs, seconds = _plan_work(task, stages)
    growth = choose_growth_factor(seconds)
    hyperparameters = _plan_hyperparameters(spec, task, modes, growth) | fixed_hyperparameters
    config = start.architecture.config if start else spec.create_config(**hyperparameters)
    architecture = task.create_architecture(spec, samples, config)
    # A long fit soon exhausts the coarsest grid, and overfits less with more weight on the gradient, which is local.
    if stages[0].end_progress <= COARSEST_STAGE_END:
        stages[0] = msgspec.structs.replace(stages[0], end_progress=stages[0].end_progress / growth**2)
    return TrainingPlan(
        inherit_architecture(start, architecture) if start else architecture,
        tuple(stages),
        _choose_learning_rate(spec, options, growth, start is not None),
        epochs,
        _uses_low_precision(spec, task, hyperparameters["width"], stages[-1]),
        GRADIENT_LOSS_WEIGHT if growth == 1 else LONG_FIT_GRADIENT_LOSS_WEIGHT,
        (1, 1, 2) if options.continuous else (),
    )
