"""Fit the closed forms: choose the bases, solve, and score by leaving samples out."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from flowop.fitting.candidate import Candidate
from flowop.fitting.closed_forms.costs import MAX_CENTERS, MAX_RANK, count_nested_folds
from flowop.fitting.closed_forms.distillation import distill_kernel_fit
from flowop.fitting.closed_forms.leave_out import RegressionProblem
from flowop.fitting.closed_forms.regressions import compute_nested_residuals, fit_kernel_ridge, fit_ridge, tune_kernel
from flowop.fitting.planning.bases import choose_basis
from flowop.fitting.preparation.task import FitTask
from flowop.models.closed_form import ClosedForm, KernelRidge, LowRankAffine
from flowop.models.registry import ModelSpec
from flowop.models.wrappers import split_amplitude
from flowop.spaces import Points, Space
from flowop.training import Samples
from flowop.training.losses import ERROR_FLOOR

BASIS_TOLERANCE = 1e-7
MAX_NODE_ERROR = 0.02
"""A moving mesh counts as a function of the inputs if its nodes are predicted to this fraction of their motion."""


def _has_fixed_missing_values(task: FitTask) -> bool:
    is_missing = task.read_targets(task.split.training[:64]).isnan().numpy()
    # Of points that differ by sample, the normalizer pools the nodes. Point and cell outputs each fill their own.
    expected = is_missing[0] if task.target.is_per_sample else ~task.output_normalizer.valid_mask
    return bool((is_missing == expected).all())


def _is_moving_mesh(space: Space) -> bool:
    """Return whether each node moves much less between samples than the nodes are spread over the domain."""
    nodes = space.take(slice(16)).coordinates()
    return bool((nodes - nodes.mean(0)).square().mean() < 0.5 * nodes.var(1).mean())


def find_incompatibility(task: FitTask) -> str | None:
    """Return why the closed forms cannot fit this data, or None if they can."""
    source, target, inputs = task.source, task.target, task.input_normalizer
    if task.output_normalizer.has_missing.any() and not _has_fixed_missing_values(task):
        return "the outputs are missing at different points in each sample"
    if source.is_per_sample and (inputs.has_fields or not inputs.channel_count or source is not target):
        return "the input points differ by sample"
    if target.is_per_sample and target.valid_mask is not None:
        return "the number of output points differs by sample"
    if target.is_per_sample and not _is_moving_mesh(target):
        return "the output points differ by sample, and are not the nodes of one moving mesh"
    return None


def _move_to_reference_mesh(samples: Samples) -> Samples:
    """Return samples of a moving mesh on its mean mesh, with the coordinates of the nodes as further outputs."""
    assert isinstance(samples.target, Points)
    nodes = samples.target.coordinates()
    reference = Points(nodes.mean(0), torch.full(samples.target.shape, 1 / nodes.shape[1]), samples.target.box)
    targets = torch.cat([samples.targets[:], nodes.float()], -1)
    return Samples(samples.inputs, targets, reference if samples.source.is_per_sample else samples.source, reference)


class _ProjectedSamples:
    """The first `count` samples as coefficients in two bases, with the validation samples first."""

    def __init__(self, task: FitTask, count: int, amplitude_channels: tuple[int, ...]) -> None:
        split = task.split
        self.task, self.indices = task, np.concatenate([split.validation, split.calibration, split.training])[:count]
        self.original = samples = task.load_samples(self.indices, torch.device("cpu"))
        self.samples = samples = _move_to_reference_mesh(samples) if samples.target.is_per_sample else samples
        inputs, self.targets = samples.inputs[:], samples.targets[:].nan_to_num()
        self.amplitudes = torch.ones(len(self.indices))
        if amplitude_channels:
            inputs, self.amplitudes = split_amplitude(inputs, samples.source, amplitude_channels)
        targets = self.targets / self.amplitudes.view(-1, *[1] * (self.targets.ndim - 1))

        options, gram = replace(task.options, tolerance=BASIS_TOLERANCE), task.dataset.gram
        # A truncated basis is biased towards its own snapshots, so it omits the calibration samples if it can.
        omitted_count = max(0, min(count - 2 * MAX_RANK, 1000))
        self.input_basis = choose_basis(inputs[omitted_count:], samples.source, options, gram, MAX_RANK)[0]
        self.output_basis = choose_basis(targets[omitted_count:], samples.target, options, gram, MAX_RANK)[0]
        features, coefficients = self.input_basis.encode(inputs.double()), self.output_basis.encode(targets.double())
        channel_count = task.output_normalizer.channel_count
        norms = coefficients[..., :channel_count].flatten(1).norm(dim=1) * self.amplitudes
        typical_norm = norms.square().mean().sqrt().item() or 1.0
        # As in the loss: the norm of a normalized scalar is only its distance from the mean.
        by_point = targets.reshape(len(targets), -1, targets.shape[-1])[..., :channel_count]
        is_constant = (by_point == by_point[:, :1]).flatten(1).all(1)
        weights = self.amplitudes / norms.clamp(min=ERROR_FLOOR * typical_norm).masked_fill(is_constant, typical_norm)
        groups = None if task.dataset.groups is None else torch.from_numpy(task.dataset.groups[self.indices])
        self.problem = RegressionProblem(features, coefficients.flatten(1), weights, groups)

    def _derive_secret_seed(self) -> int:
        """Return a seed that repeats with the data, and that nobody can derive from a model file."""
        values = self.original.inputs[:16].contiguous().numpy()
        return int.from_bytes(hashlib.blake2b(values.tobytes(), digest_size=7).digest())

    def _fit_kernel(self, stated_folds: Tensor | None) -> tuple[KernelRidge, Tensor]:
        """Return the regression, and residuals that estimate its errors on new samples."""
        problem = self.problem.select(slice(MAX_CENTERS))
        fit = exact = fit_kernel_ridge(problem, tune_kernel(problem))
        if self.task.options.model == "auto":
            fit = distill_kernel_fit(problem, exact, self._derive_secret_seed())
        residuals = exact.residuals
        if stated_folds is not None:
            residuals = compute_nested_residuals(problem, stated_folds[:MAX_CENTERS], leaves_folds_out=True)
        elif fold_count := count_nested_folds(self.task, len(problem), problem.group_count):
            nested = compute_nested_residuals(problem, problem.assign_folds(fold_count), leaves_folds_out=False)
            # Tuning on n samples lowers their error by about c/n and raises that of others by c/n. The folds are
            # tuned on n(K − 1)/K samples, so this weight gives the error of a new sample.
            residuals = residuals.lerp(nested, 2 * (fold_count - 1) / (2 * fold_count - 1))
        return fit.create_module(), residuals + (fit.residuals - exact.residuals)

    def fit_model(self, spec: ModelSpec) -> Candidate | None:
        """Return None if the mesh moves in a way that the inputs do not explain."""
        task, problem, samples = self.task, self.problem, self.samples
        fold_count = min(task.options.folds or 1, problem.group_count)
        folds = problem.assign_folds(fold_count) if fold_count > 1 else None
        regression, residuals = fit_ridge(problem, folds) if spec.is_affine else self._fit_kernel(folds)
        count, input_rank, output_rank = len(residuals), self.input_basis.rank, self.output_basis.rank
        coefficients = problem.targets[:count] - residuals
        predictions = self.output_basis.decode(coefficients.unflatten(1, (output_rank, -1))).float()
        predictions *= self.amplitudes[:count].view(-1, *[1] * (predictions.ndim - 1))
        config = spec.create_config(
            input_rank=input_rank,
            output_rank=output_rank,
            center_count=len(regression.centers) if isinstance(regression, KernelRidge) else 0,
            matrix_rank=len(regression.loadings) if isinstance(regression, LowRankAffine) else 0,
            has_synthetic_centers=task.options.model == "auto",
        )
        architecture = task.create_architecture(spec, samples, config)
        if samples is not self.original:
            dim = samples.target.dim
            nodes = self.targets[:count, :, -dim:]
            if (predictions[..., -dim:] - nodes).norm() > MAX_NODE_ERROR * (nodes - nodes.mean(0)).norm():
                return None
            architecture = replace(
                architecture, source=samples.source, target=samples.target, coordinate_channel_count=dim
            )
            predictions = predictions[..., :-dim]

        module = architecture.wrap(ClosedForm(self.input_basis, regression, self.output_basis).double())
        errors = self.original.compute_errors(predictions, self.original.targets[:count]).nan_to_num(torch.inf)
        scores = task.score_predictions(predictions, self.indices[:count])
        scored_by = "leave-one-out" if folds is None else f"{fold_count}-fold"
        metrics = {"samples": {"training": count, "held_out": 0}, "scored_by": scored_by}
        return Candidate(architecture, module, self.indices[:count], errors, scores, metrics, predictions)


def fit_closed_forms(task: FitTask, specs: Sequence[ModelSpec], sample_count: int) -> list[Candidate]:
    """Return a candidate, fitted on `sample_count` samples, for each of `specs` that can represent the data."""
    channels = [task.amplitude_channels if spec.supports_amplitude_scaling else () for spec in specs]
    projections = {key: _ProjectedSamples(task, sample_count, key) for key in dict.fromkeys(channels)}
    candidates = [projections[key].fit_model(spec) for spec, key in zip(specs, channels, strict=True)]
    return [candidate for candidate in candidates if candidate]


def extrapolate_error(task: FitTask, pilots: Sequence[Candidate], sample_count: int) -> float:
    """Return the lowest error to expect from `sample_count` samples, if it falls somewhat faster than in the pilot."""
    best = min(pilots, key=lambda pilot: pilot.error)
    pilot_count = len(best.validation_indices)
    halved = fit_closed_forms(task, [best.architecture.spec], pilot_count // 2)
    if not halved or not 0 < best.error < math.inf:
        return 0.0
    order = (halved[0].errors.mean() / best.errors[: pilot_count // 2].mean()).log2().clamp(0, 10).item()
    # An affine map becomes exact abruptly, when the samples outnumber its inputs.
    if order > 0.5 and any(pilot.architecture.spec.is_affine and pilot.error < 1.2 * best.error for pilot in pilots):
        return 0.0
    return best.error * (pilot_count / sample_count) ** (1.25 * order + 0.1)
