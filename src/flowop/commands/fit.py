"""`flowop fit`."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from flowop.commands.evaluate import describe_scored_data, format_scores, save_report
from flowop.commands.inputs import Model, get_model_path
from flowop.commands.outputs import get_file_id
from flowop.commands.provenance import hash_files
from flowop.commands.run_directory import REPORT_FILE, RunDirectory
from flowop.data.dataset import FunctionDataset
from flowop.data.options import ReadOptions
from flowop.fitting import check_finished_run, compute_fingerprint, fit
from flowop.fitting.independence import exclude_repeated_samples
from flowop.fitting.preparation.outliers import screen_outliers
from flowop.io.formats import detect_format
from flowop.io.loading import read_files
from flowop.messages import emit_warning, format_names, format_option, suppress_output
from flowop.options import FitOptions
from flowop.surrogate import load
from flowop.training.distributed import get_distributed_context


def _check_test_files(training: FunctionDataset, test: FunctionDataset) -> None:
    """Raise `ValueError` if the test samples all come from training files.

    The two may share a file of coordinates, a parameter table, or a file with separate test arrays.
    """
    training_files = set(map(get_file_id, training.paths))
    shared_paths = [path for path in test.paths if get_file_id(path) in training_files]
    has_same_arrays = describe_scored_data(training)["outputs"] == describe_scored_data(test)["outputs"]
    if has_same_arrays and len(shared_paths) == len(test.paths):
        files = format_names(shared_paths, 3)
        raise ValueError(f"{files} is also a training file: to test on a part of it, give {format_option('split')}")


def _read_test_files(paths: Sequence[Path], options: ReadOptions, training: FunctionDataset) -> FunctionDataset:
    schema = training.schema or training.create_schema()
    if training.has_mask:
        # Only the fit determines where missing values are valid, and its model then checks them.
        schema = replace(schema, variables=tuple(replace(variable, has_missing=True) for variable in schema.variables))
    test_options = ReadOptions(stride=options.stride, each=options.each, key=options.key)
    try:
        test = read_files(paths, test_options, schema=schema, prefer_test=True)
    except ValueError as error:
        # The parameters of the test meshes may be rows of the training table.
        tables = [path for path in training.paths if (file_format := detect_format(path)) and file_format.is_table]
        if not 0 < len(tables) < len(training.paths):
            raise
        try:
            test = read_files([*paths, *tables], test_options, schema=schema, prefer_test=True)
        except ValueError:
            raise error from None
    _check_test_files(training, test)
    return test


def _score_test_samples(model: Model, training: FunctionDataset, test: FunctionDataset) -> FunctionDataset | None:
    """Set `metrics["test"]`, and return the samples that were scored."""
    scored, repeated_count = exclude_repeated_samples(training, test, emit_warning)
    # Reading the test data has logged its messages already.
    with suppress_output():
        errors = model.evaluate_dataset(scored) if scored else {}
    counts = {"samples": len(test) - repeated_count, "repeated": repeated_count}
    model.metrics["test"] = errors | counts | {"fingerprint": compute_fingerprint(test)}
    return scored


def run_fit(
    paths: Sequence[Path],
    run: RunDirectory,
    read_options: ReadOptions,
    fit_options: FitOptions,
    *,
    test_paths: Sequence[Path] = (),
    start_from: Path | None = None,
    config_path: Path | None = None,
) -> list[str]:
    """Fit a model, and save it with its report. Return the lines that give the test error, if there is one.

    Args:
        paths: The files, directories or glob patterns to fit on.
        run: The directory to write.
        read_options: How to read the files.
        fit_options: How to fit.
        test_paths: Files to score the model on.
        start_from: A run directory, or a model file, to fine-tune.
        config_path: The TOML file that the options came from, which must not be replaced.
    """
    if test_paths and read_options.split:
        raise ValueError(f"give {format_option('test')} or {format_option('split')}, not both")
    run.check_outputs([*paths, *test_paths, *filter(None, [config_path, start_from and get_model_path(start_from)])])
    is_main_process = get_distributed_context().is_main_process
    start = load(start_from, device="cpu") if start_from else None
    with suppress_output(fit_options.quiet or not is_main_process):
        schema = start.schema if start else None
        dataset = read_files(paths, read_options, schema=schema, seed=fit_options.seed, keep_training_samples=True)
        training, test = dataset.split_test_samples()
        if test_paths:
            test = _read_test_files(test_paths, read_options, training)
        files = {"data_files": training.paths, "test_files": test.paths if test and test_paths else ()}
        if test or fit_options.outliers == "mask":
            training, test = screen_outliers(training, test, fit_options)
    run.check_outputs([*training.paths, *(test.paths if test else ())])

    def check_same_run() -> None:
        model = load(run.path, device="cpu")
        check_finished_run(model, training, fit_options, start)
        stored = model.metrics.get("test", {})
        # Runs of earlier releases have a test error without a fingerprint.
        if bool(stored) != bool(test) or (test and stored.get("fingerprint") not in (None, compute_fingerprint(test))):
            raise ValueError(f"cannot resume: the fit in {run.path} has finished, with other test data")

    with run.open(check_same_run) as needs_fit:
        if not needs_fit:
            return []
        with hash_files(files if is_main_process else {}) as wait_for_records:
            model = fit(training, checkpoint=run.checkpoints, start_from=start, **vars(fit_options))
            if not is_main_process:
                return []
            model.metrics["read_options"] = {name: value for name, value in asdict(read_options).items() if value}
            model.metrics.update(wait_for_records(model.metrics["interrupted"]))
        scored = None
        try:
            scored = _score_test_samples(model, training, test) if test else None
        finally:
            # An error on the test data must not lose the model or its report.
            run.save_model(model)
            report_path = run.prepare_result_path(REPORT_FILE)
            save_report(model, report_path, training, {}, held_out=True, overwrite=True, test=scored)
    if not scored:
        return []
    scores = model.metrics["test"] | {"scored": describe_scored_data(scored)}
    return format_scores(f"Test error on {len(scored)} samples", scores)
