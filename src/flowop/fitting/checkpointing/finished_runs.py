"""Check that a finished run is the one that a resumed command asks for."""

from typing import Any

from flowop.data.dataset import FunctionDataset
from flowop.fitting.checkpointing.fingerprints import OtherDataError, check_same_options, compute_fingerprint
from flowop.fitting.checkpointing.format_2 import check_finished_model
from flowop.fitting.preparation.warm_start import inherit_options, load_start_model
from flowop.options import FitOptions
from flowop.surrogate import BaseSurrogate


def check_finished_run(
    model: BaseSurrogate, dataset: FunctionDataset, options: FitOptions, start_from: Any = None
) -> None:
    """Raise `ValueError` unless `model` is the result of fitting `dataset` with `options`.

    Args:
        model: The model of the finished run.
        dataset: The dataset that `fit` would get.
        options: The options that `fit` would get.
        start_from: The fitted model to start from, or its path.
    """
    start = None if start_from is None else load_start_model(start_from)
    options = inherit_options(options, start) if start else options
    if "options" in model.metrics:
        check_same_options(model.metrics["options"], options)
    if "data_fingerprint" not in model.metrics:
        check_finished_model(model.state, dataset, options, start)
    elif model.metrics["data_fingerprint"] != compute_fingerprint(dataset, start):
        raise OtherDataError
