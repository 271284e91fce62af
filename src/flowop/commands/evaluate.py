"""`flowop evaluate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flowop.commands.inputs import Model, check_read_options, get_model_path, get_step_keywords
from flowop.commands.outputs import check_inputs_preserved, check_output_file
from flowop.data.dataset import FunctionDataset
from flowop.data.options import ReadOptions, Role
from flowop.io.loading import read_files
from flowop.messages import format_names, logger
from flowop.surrogate import load
from flowop.surrogate.metrics import Errors, format_baseline_warning, format_error_lines

MAX_LISTED_NAMES = 3


def describe_scored_data(dataset: FunctionDataset) -> dict[str, Any]:
    """Return the arrays, under their names in the files, and the files that a score is measured on."""

    def get_names(*roles: Role) -> list[str]:
        return [variable.source_name or variable.name for variable in dataset.get_variables(*roles)]

    return {
        "inputs": get_names("input", "parameters", "forcing"),
        "outputs": get_names("output", "trajectory"),
        "files": [str(path) for path in dataset.paths],
        "samples": len(dataset),
        "sample_names": list(dataset.sample_names),
    }


def _format_files(files: Sequence[str]) -> str:
    if len(files) <= MAX_LISTED_NAMES:
        return format_names(files)
    directories = dict.fromkeys(f"{Path(file).parent}/" for file in files)
    return f"{len(files)} files in {format_names(directories, MAX_LISTED_NAMES)}"


def format_scores(title: str, scores: Errors) -> list[str]:
    """Return the lines that print errors which have a `scored` entry from `describe_scored_data`."""
    lines, scored = format_error_lines(title, scores), scores["scored"]
    if warning := format_baseline_warning(scores):
        lines.insert(0, f"Warning: {warning}")
    inputs, outputs = format_names(scored["inputs"]), format_names(scored["outputs"])
    if "times" in scores:
        arrays = f"{outputs} in time" + f", given {inputs}," * bool(inputs)
    else:
        arrays = f"{inputs or 'the geometry'} → {outputs}"
    samples = f"{scored['samples']} sample{'s' * (scored['samples'] != 1)}"
    if scored["sample_names"]:
        samples += f" ({format_names(scored['sample_names'], MAX_LISTED_NAMES)})"
    return [*lines, f"Scored {arrays} on {samples} of {_format_files(scored['files'])}"]


def save_report(model: Model, path: Path, dataset: FunctionDataset, keywords: dict[str, Any], **choices: Any) -> None:
    """Call `flowop.report.write_report`, and log the path."""
    # matplotlib is slow to import, and `evaluate` usually plots nothing.
    from flowop.report import write_report

    write_report(model, path, dataset, keywords, **choices)
    logger.info("Saved %s", path)


def run_evaluate(
    run: Path,
    paths: Sequence[Path],
    options: ReadOptions,
    *,
    steps: int | None = None,
    report_path: Path | None = None,
    overwrite: bool = False,
) -> Errors:
    """Return a saved model's errors on some files, with the arrays and files as `scored`.

    Args:
        run: A run directory, or a model file.
        paths: The files, directories or glob patterns to read.
        options: How to read them, where that differs from training.
        steps: The steps per segment of a continuous model.
        report_path: An HTML report to write.
        overwrite: Whether to replace an existing report.
    """
    if report_path:
        check_output_file("report", report_path, [".html", ".htm"], overwrite, [get_model_path(run), *paths])
    model = load(run)
    check_read_options(options, model)
    keywords = get_step_keywords(model, steps)
    dataset = read_files(paths, options, schema=model.schema)
    if report_path:
        check_inputs_preserved([report_path], dataset.paths)
    scores = model.evaluate_dataset(dataset, **keywords)
    if report_path:
        save_report(model, report_path, dataset, keywords, overwrite=overwrite)
    return scores | {"scored": describe_scored_data(dataset)}
