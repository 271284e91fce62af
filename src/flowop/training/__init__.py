"""One training loop for every model."""

from flowop.training.batch import Batch
from flowop.training.budget import Budget, EpochBudget, TimeBudget
from flowop.training.loop import TrainingHooks, train
from flowop.training.samples import Samples
from flowop.training.soap import Soap
from flowop.training.stages import Stage
from flowop.training.trainer import Trainer, TrainingConfig, TrainingResult

__all__ = [
    "Batch",
    "Budget",
    "EpochBudget",
    "Samples",
    "Soap",
    "Stage",
    "TimeBudget",
    "Trainer",
    "TrainingConfig",
    "TrainingHooks",
    "TrainingResult",
    "train",
]
