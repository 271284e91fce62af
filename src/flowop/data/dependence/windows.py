"""Find trajectories that are overlapping windows of a longer one."""

import math

import numpy as np

from flowop.data.dataset import FunctionDataset
from flowop.data.dependence.duplicates import label_identical_rows
from flowop.data.dependence.graphs import label_components
from flowop.data.dependence.series import Series
from flowop.data.dependence.sketches import CHUNK_VALUES, generate_signs, project_rows
from flowop.data.indexing import split_into_chunks

FRAME_SKETCH_WIDTH = 4


def _sketch_frames(dataset: FunctionDataset, indices: np.ndarray) -> np.ndarray:
    """Return an array of shape (samples, frames, width) that is equal for equal frames."""
    array = dataset.get_values("trajectory")[0]
    frame_count, length = array.shape[1], math.prod(array.shape[2:])
    stride = max(1, length // 256)
    signs, sketches = generate_signs(length, 0), []
    for chunk in split_into_chunks(len(indices), frame_count * length, CHUNK_VALUES):
        rows = np.nan_to_num(array[indices[chunk]].reshape(-1, length)[:, ::stride], posinf=0, neginf=0)
        sketches.append(project_rows(rows, signs, FRAME_SKETCH_WIDTH))
    return np.concatenate(sketches).reshape(len(indices), frame_count, -1)


def find_overlapping_windows(dataset: FunctionDataset, indices: np.ndarray) -> Series | None:
    """Return the series formed by those of the trajectories at `indices` that start within another one."""
    frames = _sketch_frames(dataset, indices)
    count, frame_count = frames.shape[:2]
    if frame_count < 3:
        return None
    samples, offsets = np.nonzero(np.isin(frames[:, 1:-1, 0], frames[:, 0, 0]))
    offsets += 1
    starts = frames[:, :2].reshape(count, -1)
    transitions = np.concatenate([frames[samples, offsets], frames[samples, offsets + 1]], axis=1)
    labels = label_identical_rows(np.concatenate([starts, transitions]))
    # A first step that several trajectories share, or that changes nothing, identifies no window.
    is_distinctive = (np.bincount(labels[:count])[labels[:count]] == 1) & (frames[:, 0] != frames[:, 1]).any(1)
    windows = dict(zip(labels[:count][is_distinctive].tolist(), np.flatnonzero(is_distinctive).tolist(), strict=True))
    successors: dict[int, tuple[int, int]] = {}
    for sample, offset, label in zip(samples.tolist(), offsets.tolist(), labels[count:].tolist(), strict=True):
        other = sample if sample in successors else windows.get(label, sample)
        if other != sample and np.array_equal(frames[sample, offset:], frames[other, :-offset]):
            successors[sample] = other, offset
    if not successors:
        return None
    sources, (targets, strides) = np.array(list(successors)), np.array(list(successors.values())).T
    components = label_components(count, sources, targets)
    positions = np.zeros(count, int)
    for sample in np.setdiff1d(sources, targets).tolist():
        while sample in successors:
            other, offset = successors.pop(sample)
            positions[other], sample = positions[sample] + offset, other
    curves = np.split(np.lexsort((positions, components)), np.bincount(components).cumsum()[:-1])
    return Series(curves, math.ceil((frame_count - 1) / np.median(strides)) - 1)
