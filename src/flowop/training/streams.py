"""Tensors of samples that are too large for memory, and are read or computed on demand."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from flowop.data.indexing import split_into_chunks

MAX_RESIDENT_VALUES = 2**27
"""Up to this many values are computed once and kept as one tensor."""
CACHE_VALUES = 2**25
PREFETCH_VALUES = 2**20


class SampleStream:
    """A substitute for a tensor that is only indexed by sample. It caches the first samples that it reads."""

    def __init__(self, sample_count: int, read: Callable[[np.ndarray], Tensor], values_per_read: int = 0) -> None:
        first = read(np.arange(1))
        self.read, self.shape, self.device = read, (sample_count, *first.shape[1:]), first.device
        self.values_per_read = max(1, values_per_read, first.numel())
        self.cache = first.new_empty(min(sample_count, CACHE_VALUES // first.numel()), *first.shape[1:])
        self.cache_slots = np.full(sample_count, -1)
        self.cached_count = 0
        self.upcoming_indices = np.arange(0)
        """The samples that will be requested next. Reading them together with others takes half the time."""
        self.prefetched: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return self.shape[0]

    def _read_uncached(self, indices: list[int]) -> Tensor:
        samples = self.prefetched
        if not samples.keys() >= set(indices):
            upcoming = self.upcoming_indices[self.cache_slots[self.upcoming_indices] < 0]
            upcoming = upcoming[: PREFETCH_VALUES // self.values_per_read]
            all_indices = np.union1d(indices, upcoming)
            samples = dict(zip(all_indices.tolist(), self.read(all_indices), strict=True))
            self.prefetched = {index: samples[index] for index in upcoming.tolist()}
        return torch.stack([samples[index] for index in indices])

    def __getitem__(self, selection: Tensor | slice) -> Tensor:
        indices = np.arange(len(self))[selection if isinstance(selection, slice) else selection.cpu().numpy()]
        slots = self.cache_slots[indices]
        is_cached = slots >= 0
        values = self.cache.new_empty(len(indices), *self.shape[1:])
        values[torch.from_numpy(is_cached)] = self.cache[torch.from_numpy(slots[is_cached])]
        if not is_cached.all():
            uncached = self._read_uncached(indices[~is_cached].tolist())
            values[torch.from_numpy(~is_cached)] = uncached
            added_count = min(len(uncached), len(self.cache) - self.cached_count)
            self.cache[self.cached_count : self.cached_count + added_count] = uncached[:added_count]
            self.cache_slots[indices[~is_cached][:added_count]] = self.cached_count + np.arange(added_count)
            self.cached_count += added_count
        return values


class TransformedSamples:
    """A view that applies a shape-preserving `transform` to the samples that are requested."""

    def __init__(self, values: SampleTensor, transform: Callable[[Tensor], Tensor]) -> None:
        self.values, self.transform = values, transform
        self.shape: tuple[int, ...] = values.shape
        self.device: torch.device = values.device

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, selection: Tensor | slice) -> Tensor:
        return self.transform(self.values[selection])


SampleTensor = Tensor | SampleStream | TransformedSamples


def collect_samples(sample_count: int, read: Callable[[np.ndarray], Tensor], *, lazy: bool = False) -> SampleTensor:
    """Return the samples that `read` gives for their indices: as a stream if `lazy` or large, else as one tensor."""
    first = read(np.arange(1))
    if lazy or sample_count * first.numel() > MAX_RESIDENT_VALUES:
        return SampleStream(sample_count, read)
    values = first.new_empty(sample_count, *first.shape[1:])
    for indices in split_into_chunks(sample_count, first.numel()):
        values[indices[0] : indices[-1] + 1] = read(indices)
    return values


def map_samples(values: SampleTensor, function: Callable[[Tensor, np.ndarray], Tensor]) -> SampleTensor:
    """Return `function(samples, their indices)` for all samples, lazily if `values` is a stream."""
    if isinstance(values, SampleStream):
        return SampleStream(
            len(values), lambda indices: function(values.read(indices), indices), values.values_per_read
        )
    return function(values[:], np.arange(len(values)))
