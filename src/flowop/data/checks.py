"""Checks of a dataset that only a fit needs."""

import numpy as np

from flowop.data.dataset import FunctionDataset
from flowop.messages import format_option, format_shape

MIN_TRAINING_SAMPLES = 3


def check_training_size(dataset: FunctionDataset) -> None:
    for variable in dataset.variables:
        if variable.values is None:
            raise ValueError(f"{variable.name}: the dataset lacks this array, which a fit needs")
    is_training = np.ones(len(dataset), bool) if dataset.is_test is None else ~dataset.is_test
    if (count := is_training.sum()) < MIN_TRAINING_SAMPLES:
        name = dataset.variables[0].name
        raise ValueError(f"{name}: a fit needs at least {MIN_TRAINING_SAMPLES} samples, got {count}")
    if dataset.groups is not None and (count := len(np.unique(dataset.groups[is_training]))) < MIN_TRAINING_SAMPLES:
        raise ValueError(f"groups: a fit needs at least {MIN_TRAINING_SAMPLES} groups, got {count}")


def check_extra_axis(dataset: FunctionDataset) -> None:
    """Raise `ValueError` if one side's grid is the other's and one more axis, which may as well hold channels."""
    source, target = dataset.input_geometry.shape, dataset.output_geometry.shape
    if dataset.has_assumed_axes and source and target and (source[:-1] == target or target[:-1] == source):
        raise ValueError(
            f"the input has {format_shape(source)} points and the output {format_shape(target)}, so the extra axis "
            f"may hold channels or belong to a grid: state which with {format_option('axes')}"
        )
