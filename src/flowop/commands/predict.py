"""`flowop predict`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from flowop.commands.inputs import check_read_options, get_model_path, get_step_keywords
from flowop.commands.outputs import check_inputs_preserved, check_output_file
from flowop.data.dataset import FunctionDataset
from flowop.data.options import ReadOptions
from flowop.io.loading import read_files
from flowop.io.times import parse_times, read_times
from flowop.io.writers import write_npz
from flowop.messages import format_option, logger
from flowop.surrogate import Dynamics, load

FLAGS_NAME = "unfamiliar"
DEFAULT_TIME_NAME = "t"


def _get_time_array(rollout: FunctionDataset) -> dict[str, np.ndarray]:
    """Return a rollout's times under their name in the files, with a sample axis only if they differ by sample."""
    if rollout.times is None:
        return {}
    names = rollout.source.times
    name = names[0] if names and parse_times(names) is None else DEFAULT_TIME_NAME
    return {name: rollout.times[0] if (rollout.times == rollout.times[0]).all() else rollout.times}


def run_predict(
    run: Path,
    paths: Sequence[Path],
    output_path: Path,
    options: ReadOptions,
    *,
    steps: int | None = None,
    coverage: float | None = None,
    whole: bool = False,
    flags: bool = False,
    overwrite: bool = False,
) -> None:
    """Write a saved model's predictions for some files.

    Args:
        run: A run directory, or a model file.
        paths: The files, directories or glob patterns to read.
        output_path: The `.npz` file to write.
        options: How to read the files, where that differs from training. `times` are the times to roll out to.
        steps: The steps per segment of a continuous model.
        coverage: The nominal coverage of the bounds to write, or None for no bounds.
        whole: Whether `coverage` is a fraction of whole samples, and not of values.
        flags: Whether to write which samples are out-of-distribution.
        overwrite: Whether to replace an existing file.
    """
    check_output_file("out", output_path, [".npz"], overwrite, [get_model_path(run), *paths])
    if whole and coverage is None:
        raise ValueError(f"{format_option('whole', True)} needs a coverage, such as {format_option('interval', 0.9)}")
    if coverage is not None and not 0 < coverage < 1:
        raise ValueError(f"{format_option('interval', coverage)}: expected a fraction between 0 and 1")
    model = load(run)
    check_read_options(options, model)
    keywords, source, role = get_step_keywords(model, steps), model.schema.source, model.state.output_role
    dataset = read_files(paths, replace(options, times=()), schema=model.schema, outputs="optional")
    check_inputs_preserved([output_path], dataset.paths)
    if isinstance(model, Dynamics) and (times := read_times(paths, options.times, source.time_units)) is not None:
        keywords["times"] = times[dataset.sample_indices] if times.ndim > 1 else times

    # A model without a detector or a calibration raises here, before the prediction.
    extra_arrays = {}
    if flags or model.has_ood_detector:
        ood_flags = model.warn_out_of_distribution(dataset)
        if not ood_flags.any():
            logger.info("0 of %d samples are out-of-distribution.", len(dataset))
        extra_arrays = {FLAGS_NAME: ood_flags} if flags else {}
    if coverage is not None:
        bounds = model.interval_datasets(dataset, coverage, whole=whole, **keywords)
        for suffix, bound in zip(("lower", "upper"), bounds, strict=True):
            extra_arrays |= {f"{name}_{suffix}": values for name, values in bound.to_arrays(role).items()}
    prediction = model.predict_dataset(dataset, **keywords)
    arrays = prediction.to_arrays(role)
    arrays |= {name: times for name, times in _get_time_array(prediction).items() if name not in arrays}
    if collisions := sorted(extra_arrays.keys() & arrays.keys()):
        raise ValueError(f"{collisions[0]}: an output has this name, so the bounds or flags cannot be written with it")
    write_npz(output_path, arrays | extra_arrays, overwrite)
