"""One network with its plan, which is trained in one or more phases."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from flowop.fitting.candidate import Candidate
from flowop.fitting.planning.bases import choose_basis
from flowop.fitting.planning.plan import TrainingPlan
from flowop.fitting.planning.planner import plan_training
from flowop.fitting.preparation.task import FitTask
from flowop.fitting.preparation.warm_start import copy_weights
from flowop.flows import Gated
from flowop.messages import format_percent, format_shape
from flowop.models.basis import set_bases
from flowop.models.registry import ModelSpec
from flowop.surrogate.metrics import Errors
from flowop.training import Trainer, TrainingConfig, TrainingResult


@contextmanager
def use_lean_gradients(module: nn.Module) -> Iterator[None]:
    """Save memory while only first derivatives are needed. A fitted model supports all orders."""
    vector_fields = [submodule for submodule in module.modules() if isinstance(submodule, Gated)]
    for vector_field in vector_fields:
        vector_field.lean = True
    try:
        yield
    finally:
        for vector_field in vector_fields:
            vector_field.lean = False


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


@dataclass(eq=False)
class Network:
    task: FitTask
    plan: TrainingPlan
    module: nn.Module
    metrics: dict[str, Any] = field(default_factory=lambda: {"steps": 0, "epochs": 0.0, "recoveries": 0})
    """Of the finished phases, under the keys of `metrics.json`."""
    errors: Tensor | None = None
    """The validation errors after the last finished phase."""
    scores: Errors | None = None
    trainer: Trainer | None = None
    """That of the running phase."""
    resumed_trainer_state: dict[str, Any] | None = None
    """From a checkpoint, for the next phase to continue."""
    fold_task: FitTask | None = None
    """Set if the network trains without a fold, and is validated on that fold."""
    predictions: Tensor | None = None
    """For that fold, after the last finished phase."""
    first_predictions: Tensor | None = None
    """For that fold, after the first phase."""

    @property
    def active_task(self) -> FitTask:
        return self.fold_task or self.task

    @property
    def training_fraction(self) -> float:
        """The epochs in one pass over its training samples. An epoch is the same work with or without a fold."""
        return len(self.active_task.split.training) / len(self.task.split.training)

    def copy_counters(self, other: Network) -> None:
        """Continue counting from the steps, epochs and recoveries of `other`."""
        self.metrics |= {key: other.metrics[key] for key in ("steps", "epochs", "recoveries")}

    @cached_property
    def config(self) -> TrainingConfig:
        task = self.active_task
        return self.plan.create_config(task.training_samples, task.validation_samples, is_pretrained=bool(task.start))

    def add_result(self, result: TrainingResult) -> None:
        """Account for a finished phase."""
        assert result.predictions is not None
        assert result.errors is not None
        split = self.active_task.split
        if self.fold_task:
            self.predictions = result.predictions.cpu()
            self.first_predictions = self.predictions if self.errors is None else self.first_predictions
        self.metrics["steps"] += result.step_count
        self.metrics["epochs"] += result.seen_count / len(self.active_task.training_samples) * self.training_fraction
        self.metrics["recoveries"] += result.recovery_count
        self.metrics["history"] = result.history
        self.metrics["samples"] = {"training": len(split.training), "held_out": len(split.validation)}
        self.errors, self.scores = (
            result.errors.cpu(),
            self.task.score_predictions(result.predictions, split.validation),
        )

    def get_candidate(self) -> Candidate:
        assert self.errors is not None
        assert self.scores is not None
        indices = self.active_task.split.validation
        return Candidate(self.plan.architecture, self.module, indices, self.errors, self.scores, self.metrics)

    def describe(self) -> str:
        architecture = self.plan.architecture
        config: Any = architecture.config
        parts = [f"{name} {getattr(config, name)}" for name in ("width", "depth") if architecture.spec.has_field(name)]
        if architecture.modes:
            parts.append(f"{format_shape(architecture.modes)} modes")
        if "truncation_error" in self.metrics:
            errors = " and ".join(map(format_percent, self.metrics["truncation_error"].values()))
            parts.append(f"ranks {config.input_rank} and {config.output_rank} (truncation errors {errors})")
        parts.append(f"{count_parameters(self.module):,} parameters")
        return f"Model {architecture.name}: {', '.join(parts)}, on {self.task.device}"


def _build_module(plan: TrainingPlan, fold_task: FitTask | None) -> nn.Module:
    """All folds get the same initial weights, so that their errors differ by their samples and less by chance."""
    if fold_task is None:
        return plan.architecture.build()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(fold_task.options.seed))
        return plan.architecture.build()


def _create_basis_network(spec: ModelSpec, task: FitTask, fold_task: FitTask | None) -> Network:
    samples, gram = (fold_task or task).training_samples, task.dataset.gram
    input_basis, input_error = choose_basis(samples.inputs, samples.source, task.options, gram)
    output_basis, output_error = choose_basis(samples.targets, samples.target, task.options, gram)
    plan = plan_training(spec, task, input_rank=input_basis.rank, output_rank=output_basis.rank)
    module = _build_module(plan, fold_task)
    set_bases(module, input_basis, output_basis, *samples.take_subsample())
    network = Network(task, plan, module.to(task.device), fold_task=fold_task)
    network.metrics["truncation_error"] = {"inputs": input_error, "outputs": output_error}
    return network


def create_network(spec: ModelSpec, task: FitTask, fold_task: FitTask | None = None) -> Network:
    """Plan a network, and initialize it at random or from the model to start from."""
    if spec.uses_bases and not task.start:
        return _create_basis_network(spec, task, fold_task)
    plan = plan_training(spec, task)
    module = _build_module(plan, fold_task)
    if task.start:
        copy_weights(task.start, module)
    return Network(task, plan, module.to(task.device), fold_task=fold_task)
