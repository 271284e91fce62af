"""A stage of training at one resolution, and the order of its batches."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flowop.training.samples import Samples

PREFETCH_BATCHES = 16


class Stage(NamedTuple):
    """Train on `training`, in batches of `batch_size`, until the progress reaches `end_progress`."""

    training: Samples
    validation: Samples
    batch_size: int
    end_progress: float

    @property
    def batch_point_count(self) -> int:
        return self.batch_size * self.training.point_count


def estimate_samples_per_second(batch_size: int, point_count: int) -> float:
    """Return a rough rate for the default model on two cores. It is not measured, so that runs are reproducible."""
    return batch_size / (0.012 + 2e-6 * (batch_size * point_count))


class BatchSampler:
    """Shuffles a stage's samples once an epoch, and can resume in the middle of one.

    `shard` returns the part of a batch that this process reads.
    """

    def __init__(self, stage: Stage, generator: torch.Generator, shard: Callable[[Tensor], Tensor]) -> None:
        self.stage, self.generator, self.shard = stage, generator, shard
        self.epoch_rng_state = generator.get_state()
        self.batches: tuple[Tensor, ...] = ()
        self.batch_index = 0

    def _shuffle(self, generator: torch.Generator) -> None:
        samples = self.stage.training
        self.epoch_rng_state = generator.get_state()
        order = torch.randperm(len(samples), generator=generator).to(samples.inputs.device)
        self.batches = order.tensor_split(max(1, len(order) // self.stage.batch_size))

    def draw_indices(self) -> Tensor:
        """Return the sample indices of the next batch."""
        if self.batch_index >= len(self.batches):
            self._shuffle(self.generator)
            self.batch_index = 0
        samples = self.stage.training
        if not isinstance(samples.inputs, Tensor) or not isinstance(samples.targets, Tensor):
            upcoming = self.batches[self.batch_index : self.batch_index + PREFETCH_BATCHES]
            samples.prefetch(torch.cat([self.shard(batch) for batch in upcoming]))
        self.batch_index += 1
        return self.batches[self.batch_index - 1]

    def state_dict(self) -> dict[str, Any]:
        return {"epoch_rng_state": self.epoch_rng_state, "batch_index": self.batch_index}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.batches, self.batch_index = (), state["batch_index"]
        if self.batch_index:
            self._shuffle(torch.Generator().set_state(state["epoch_rng_state"]))
