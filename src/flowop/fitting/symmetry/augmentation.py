"""Augment the samples with the declared symmetries, and test those against the data."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from flowop.fitting.preparation.task import FitTask
from flowop.fitting.symmetry.components import ChannelAction, check_channel_names, infer_vectors
from flowop.messages import emit_warning, format_option, format_percent, logger
from flowop.spaces import Grid
from flowop.spaces.symmetries import GridSymmetry, generate_group, parse_symmetries
from flowop.surrogate.ood import MIN_OOD_SAMPLES, InputSummary, OutOfDistributionDetector, summarize_features
from flowop.training import Samples
from flowop.training.distributed import DistributedContext

CHECKED_POINTS = 2**19
MAX_ERROR_RATIO = 1.3
"""Transformed samples may be predicted this much worse, beyond what chance explains."""


def _summarize_inputs(samples: Samples) -> InputSummary:
    return summarize_features(samples.get_initial_values().cpu(), samples.source, includes_geometry=False)


class SymmetryAugmentation:
    def __init__(self, task: FitTask) -> None:
        options, grid, option = task.options, task.source, format_option("symmetry")
        if not (isinstance(grid, Grid) and grid.dim and grid.uniform and grid == task.target):
            raise ValueError(f"{option}: it needs one uniform grid for both inputs and outputs")
        if task.input_normalizer.has_missing.any() or not task.output_normalizer.valid_mask.all():
            raise ValueError(f"{option}: it cannot transform missing inputs, or a mask that all samples share")
        self.task, self.grid = task, grid
        self.generators = parse_symmetries([name for text in options.symmetry or () for name in text.split(",")], grid)
        self.group = generate_group([symmetry.matrix for symmetry in self.generators.values()], grid.dim)
        self.is_shifted = sum(symmetry.shifts for symmetry in self.generators.values()) > np.zeros(grid.dim)

        normalizers = [task.normalizers[role] for role in (task.input_role, *task.target_roles)]
        infers_vectors = options.vectors is None and len(self.group) > 1
        self.inferred_vectors = infer_vectors(normalizers, grid.dim) if infers_vectors else []
        vectors = self.inferred_vectors or [entry for entry in options.vectors or () if entry != "none"]
        declared = {"vectors": vectors, "odd": options.odd or []}
        check_channel_names(declared, normalizers)
        self.input_action, *self.target_actions = (ChannelAction.from_names(n, **declared) for n in normalizers)
        details = "".join(f"; {kind}: {', '.join(names)}" for kind, names in declared.items() if names)
        logger.info(f"Symmetry: {', '.join(self.generators)}{details}")

    def transform_samples(self, samples: Samples, symmetry: GridSymmetry) -> Samples:
        grid, channel_counts = samples.source, [action.normalizer.channel_count for action in self.target_actions]
        assert isinstance(grid, Grid)

        def transform_targets(values: Tensor) -> Tensor:
            # The frames of a trajectory are transformed like separate samples.
            frames = values.unflatten(-1, (-1, sum(channel_counts))).movedim(-2, 1)
            parts = zip(self.target_actions, frames.flatten(0, 1).split(channel_counts, -1), strict=True)
            transformed = torch.cat([action.apply(part, symmetry, grid) for action, part in parts], -1)
            return transformed.view(frames.shape).movedim(1, -2).flatten(-2)

        return samples.transform(partial(self.input_action.apply, symmetry=symmetry, grid=grid), transform_targets)

    def augment(self, samples: Samples, generator: torch.Generator) -> Samples:
        """Return `samples` under a random element of the group."""
        choice, *shifts = torch.rand(1 + self.grid.dim, generator=generator).tolist()
        symmetry = GridSymmetry(self.group[int(choice * len(self.group))], self.is_shifted * shifts)
        return self.transform_samples(samples, symmetry)

    def verify(self, module: nn.Module, context: DistributedContext) -> None:
        """Raise `ValueError` if `module`, trained without augmentation, fails on in-distribution transformed inputs."""
        training, validation = self.task.training_samples, self.task.validation_samples
        reference_errors = validation.validate(module)[0].clamp(min=1e-6).log()
        summarized_count = max(MIN_OOD_SAMPLES, min(400, 8 * CHECKED_POINTS // training.point_count))
        detector = OutOfDistributionDetector.fit(_summarize_inputs(training.take_first(summarized_count)))
        checked_count = CHECKED_POINTS * len(reference_errors) // validation.validation_point_count
        checked = training.take_first(max(8, min(48, checked_count)))
        for name, symmetry in self.generators.items():
            transformed = self.transform_samples(checked, symmetry)
            is_in_distribution = ~detector.detect_outliers(_summarize_inputs(transformed))
            if context.broadcast_number(is_in_distribution.mean()) < 0.5:
                if self.inferred_vectors and not symmetry.shifts.any():
                    raise ValueError(
                        f"{format_option('vectors')}: the data cannot show whether {self.inferred_vectors[0]} is a "
                        "vector: name the vectors, or give none"
                    )
                if context.is_main_process:
                    emit_warning(
                        f"The symmetry {name} gives out-of-distribution inputs, so the data cannot confirm it."
                    )
                continue
            errors = transformed.validate(module)[0].cpu()[is_in_distribution].clamp(min=1e-6).log()
            noise = 3 * errors.std().item() * (1 / len(reference_errors) + 1 / len(errors)) ** 0.5
            before, after = reference_errors.mean().item(), errors.mean().item()
            if context.broadcast_number(after - before - noise) > math.log(MAX_ERROR_RATIO):
                raise ValueError(
                    f"{format_option('symmetry')}: the data contradicts {name}, which takes the error of a short fit "
                    f"from {format_percent(math.exp(before))} to {format_percent(math.exp(after))}: omit it, or name "
                    f"the vectors with {format_option('vectors')} and the pseudoscalars with {format_option('odd')}"
                )
