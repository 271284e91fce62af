"""What planning decides for one network. A checkpoint stores it, so a resumed fit does not plan again."""

from dataclasses import dataclass, replace

from msgspec import Struct, field

from flowop.data.geometry import get_bounding_grid
from flowop.models.architecture import Architecture
from flowop.training import Samples, Stage, TrainingConfig
from flowop.training.samples import GRADIENT_LOSS_WEIGHT


class StagePlan(Struct, frozen=True):
    """A resolution, derived from that of the next stage. Each `name` is a key in checkpoints, and must not change."""

    batch_size: int = field(name="batch_size")
    end_progress: float = field(name="end_progress")
    point_count: int = field(name="point_count")
    """The points of one sample in this stage."""
    grid_shape: tuple[int, ...] | None = field(default=None, name="grid_shape")
    """Set if the stage restricts a grid."""
    max_cloud_size: int | None = field(default=None, name="max_cloud_size")
    """Set if the stage subsamples clouds."""

    def reduce_samples(self, samples: Samples) -> Samples:
        if self.grid_shape is not None:
            return samples.restrict(get_bounding_grid(samples.source).resize(self.grid_shape))
        return samples if self.max_cloud_size is None else samples.subsample_points(self.max_cloud_size)


@dataclass(frozen=True)
class TrainingPlan:
    architecture: Architecture
    stages: tuple[StagePlan, ...]
    """From the coarsest to the full resolution."""
    learning_rate: float
    epochs: int | None
    """None if the budget is a time."""
    low_precision: bool = False
    gradient_loss_weight: float = GRADIENT_LOSS_WEIGHT
    step_counts: tuple[int, ...] = ()

    def create_config(self, training: Samples, validation: Samples, *, is_pretrained: bool) -> TrainingConfig:
        """Return the configuration of a trainer, with the samples at each stage's resolution."""
        stages = []
        for stage in reversed(self.stages):
            training, validation = stage.reduce_samples(training), stage.reduce_samples(validation)
            weighted = replace(training, gradient_loss_weight=self.gradient_loss_weight)
            stages.append(Stage(weighted, validation, stage.batch_size, stage.end_progress))
        return TrainingConfig(stages[::-1], self.learning_rate, self.low_precision, self.step_counts, is_pretrained)
