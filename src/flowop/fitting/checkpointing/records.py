"""The header of a checkpoint of format 3. The docstrings name the tensors that belong to each record."""

from typing import Any

from msgspec import field

from flowop.fitting.planning.plan import StagePlan
from flowop.fitting.selection.state import ClosedFormPlan, Phase
from flowop.surrogate.serialization.architectures import ArchitectureRecord
from flowop.surrogate.serialization.records import Record
from flowop.surrogate.serialization.states import NormalizerRecord, TimeSteppingRecord

FORMAT = 3


class PlanRecord(Record, frozen=True):
    architecture: ArchitectureRecord = field(name="architecture")
    """With the bounding grids in place of the spaces, which come from the data."""
    stages: tuple[StagePlan, ...] = field(name="stages")
    learning_rate: float = field(name="learning_rate")
    epochs: int | None = field(name="epochs")
    low_precision: bool = field(name="low_precision")
    gradient_loss_weight: float = field(name="gradient_loss_weight")
    step_counts: tuple[int, ...] = field(name="step_counts")


class TrainerRecord(Record, frozen=True):
    """`weights.*`, `best_weights.*`, `optimizer.GROUP.*`, `rng`, `epoch_rng`, and any `errors` and `predictions`."""

    progress: float = field(name="progress")
    stage_index: int = field(name="stage")
    batch_index: int = field(name="batch")
    step_count: int = field(name="steps")
    seen_count: int = field(name="samples_seen")
    recovery_count: int = field(name="recoveries")
    skipped_count: int = field(name="skipped_batches")
    validation_count: int = field(name="validations")
    validated_stage_index: int | None = field(name="validated_stage")
    validation_seconds: float = field(name="validation_seconds")
    best_error: float | None = field(name="best_error")
    """None stands for infinity, here and in the gradient norm."""
    running_error: float = field(name="running_error")
    weight_decay: float = field(name="weight_decay")
    low_precision: bool = field(name="low_precision")
    history: list[dict[str, float]] = field(name="history")
    optimizer_step_count: int = field(name="optimizer_steps")
    optimizer_group_count: int = field(name="optimizer_groups")
    typical_gradient_norm: float | None = field(name="typical_gradient_norm")


class NetworkRecord(Record, frozen=True):
    """Under `networks.INDEX.`: the `weights.*` and any `errors` before the running phase, and `trainer.*`.

    A network that trains without a fold also has `predictions` and `first_predictions`, after its first phase.
    """

    plan: PlanRecord = field(name="plan")
    metrics: dict[str, Any] = field(name="metrics")
    scores: dict[str, Any] | None = field(default=None, name="scores")
    trainer: TrainerRecord | None = field(default=None, name="trainer")


class CrossValidationRecord(Record, frozen=True):
    """`cross_validation.folds.INDEX`, `cross_validation.predictions.INDEX` and `cross_validation.network.*`."""

    fold_count: int = field(name="folds")
    short_phases: list[Phase] = field(name="short_phases")
    long_phase: Phase | None = field(default=None, name="long_phase")
    running_network: NetworkRecord | None = field(default=None, name="network")


class CheckpointRecord(Record, frozen=True):
    """`split.training`, `split.validation`, `split.calibration` and `normalization.ROLE.*`."""

    format_version: int = field(name="format")
    options: dict[str, Any] = field(name="options")
    fingerprint: str = field(name="data_fingerprint")
    elapsed_seconds: float = field(name="elapsed_seconds")
    metric_records: list[dict[str, Any]] = field(name="metrics_stream")
    normalizers: tuple[NormalizerRecord, ...] = field(name="normalizers")
    networks: tuple[NetworkRecord, ...] = field(name="networks")
    trial_rounds: list[list[Phase]] = field(name="trial_rounds")
    final_phase: Phase | None = field(default=None, name="final_phase")
    closed_forms: ClosedFormPlan | None = field(default=None, name="closed_forms")
    cross_validation: CrossValidationRecord | None = field(default=None, name="cross_validation")
    amplitude_channels: tuple[int, ...] = field(default=(), name="amplitude_channels")
    is_query_only: bool = field(default=False, name="query_only")
    """Whether the fit takes per-sample points only as queries, even if the data would now make them an input."""
    time_stepping: TimeSteppingRecord | None = field(default=None, name="time_stepping")
