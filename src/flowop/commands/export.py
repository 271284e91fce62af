"""`flowop export`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flowop.commands.inputs import check_read_options, get_model_path, reject_options
from flowop.commands.outputs import check_inputs_preserved, check_output_file
from flowop.data.dataset import FunctionDataset
from flowop.data.options import READ_KEYWORDS, ReadOptions
from flowop.io.loading import read_files
from flowop.messages import format_option, logger
from flowop.spaces import Points
from flowop.surrogate import load


def _get_point_keywords(sample: FunctionDataset, resolution: Sequence[int]) -> dict[str, Any]:
    """Return the keywords of `export` for a sample's points. With a resolution, only its output points apply."""
    if not resolution:
        return {"dataset": sample}
    geometry = sample.output_geometry
    if isinstance(sample.input_geometry.space, Points) or not isinstance(geometry.space, Points):
        raise ValueError(f"give a file or {format_option('resolution', *resolution)}, not both")
    _, points = geometry.space.take(0).get_valid_points()
    return {"output_points": geometry.transform.to_user(points)}


def run_export(
    run: Path,
    paths: Sequence[Path],
    output_path: Path,
    options: ReadOptions,
    *,
    resolution: Sequence[int] = (),
    overwrite: bool = False,
) -> None:
    """Write a saved model as ONNX.

    Args:
        run: A run directory, or a model file.
        paths: Files whose first sample gives the points of the export, or none for the training points.
        output_path: The `.onnx` file to write.
        options: How to read the files, where that differs from training.
        resolution: The size of the input grid: one number, one for each axis, or none for that of training.
        overwrite: Whether to replace an existing file.
    """
    check_output_file("out", output_path, [".onnx"], overwrite, [get_model_path(run), *paths])
    model = load(run, device="cpu")
    architecture = model.architecture
    has_moving_mesh = architecture.coordinate_channel_count > 0
    keywords: dict[str, Any] = {"resolution": resolution[0] if len(resolution) == 1 else resolution or None}
    if paths:
        if has_moving_mesh:
            raise ValueError("this model's mesh moves with its inputs, and it is exported at its nodes: give no file")
        check_read_options(options, model)
        dataset = read_files(paths, options, schema=model.schema, outputs="optional")
        check_inputs_preserved([output_path], dataset.paths)
        keywords |= _get_point_keywords(dataset.select([0]), resolution)
    else:
        reject_options(options, READ_KEYWORDS, "needs a file to read: give one after the run")
        if not has_moving_mesh and (architecture.source.is_per_sample or architecture.target.is_per_sample):
            raise ValueError("the points differed by sample in training: after the run, give a file with the points")
    difference = model.export(output_path, overwrite=overwrite, **keywords)
    logger.info("Saved %s. In onnxruntime its outputs differ by %.1e of their variation.", output_path, difference)
