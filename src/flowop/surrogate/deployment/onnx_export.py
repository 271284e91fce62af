"""Write a module as one ONNX file, once onnxruntime has reproduced `predict` with it."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from flowop.files import write_atomically
from flowop.surrogate.deployment.examples import generate_examples
from flowop.surrogate.deployment.module import PhysicalModule
from flowop.surrogate.normalization import split_channels
from flowop.surrogate.serialization.model_file import warn_about_training_inputs

TOLERANCE = 1e-4
CHECKED_BATCH_SIZES = (1, 3)
OPSET = 18
MAX_BYTES = 2**31 - 2**20
"""The limit of a protocol buffer, and so of a self-contained file."""


@contextmanager
def _suppress_exporter_warnings() -> Iterator[None]:
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)


def _list_unique_names(module: PhysicalModule) -> list[str]:
    """Return the names of the inputs and then the outputs, with a suffix on each repeated one."""
    names: list[str] = []
    for index, name in enumerate(module.input_names + module.output_names):
        while name in names:
            name += "_in" if index < len(module.input_names) else "_out"
        names.append(name)
    return names


def _convert_module(module: PhysicalModule) -> bytes:
    shapes = tuple({spec.batch_axis: torch.export.Dim("batch")} for spec in module.input_specs)
    with _suppress_exporter_warnings():
        program = torch.export.export(module, module.example_inputs(), dynamic_shapes=shapes)
        converted = torch.onnx.export(program, dynamic_shapes=shapes, opset_version=OPSET, verbose=False)
    assert converted is not None
    graph, names = converted.model.graph, _list_unique_names(module)
    interface_values = [*graph.inputs, *graph.outputs]
    internal_values = [*graph.initializers.values(), *(value for node in graph for value in node.outputs)]
    # The exporter's metadata holds the paths of source files, and its names could collide with the user's.
    parts: list[Any] = [converted.model, graph, *graph, *interface_values, *internal_values]
    for part in parts:
        part.metadata_props.clear()
    for value in internal_values:
        while value.name in names:
            value.name = f"_{value.name}"
    for value, name in zip(interface_values, names, strict=True):
        value.name = name
    size = sum(value.const_value.nbytes for value in graph.initializers.values() if value.const_value)
    if size > MAX_BYTES:
        raise ValueError(f"the model takes {size:,} bytes on these points, more than one ONNX file can hold")
    return converted.model_proto.SerializeToString()


def _predict_examples(module: PhysicalModule, batch_size: int) -> list[np.ndarray]:
    """Return the outputs for `module.example_inputs(batch_size)`, computed as `predict` or `rollout` does."""
    state, surrogate = module.inference.state, module.to_surrogate()
    # The random examples are out of distribution, so their outputs may have any magnitude.
    normalizers = surrogate.state.normalizers
    normalizers[state.output_role] = replace(normalizers[state.output_role], value_range=np.empty(0))
    examples = generate_examples(state, module.template, batch_size)[0]
    if not (stepping := state.time_stepping):
        arrays = surrogate.predict_dataset(examples).to_arrays("output")
    else:
        index = len(examples.get_variables(*state.input_roles))
        dt = module.example_inputs(batch_size)[index].double().numpy()
        rollout, states = surrogate.predict_dataset(examples, np.c_[0 * dt, dt]), {}
        for variable in examples.get_variables("trajectory"):
            # A step also moves the earlier frames forward, by linear interpolation.
            history = np.asarray(variable.values, float)
            earlier = history[:, :-1] + (np.diff(history, axis=1).T * dt / stepping.step).T
            states[variable.name] = np.concatenate([earlier, rollout[variable.name].values[:, 1:]], 1)
        arrays = rollout.with_values(states).to_arrays("trajectory")
    real_arrays = (array.view(array.real.dtype) for array in arrays.values())
    return [
        array.reshape(spec.get_shape(batch_size)) for spec, array in zip(module.output_specs, real_arrays, strict=True)
    ]


def _measure_difference(module: PhysicalModule, content: bytes) -> float:
    """Return the largest error in any channel, over the RMS deviation of that channel from the training mean."""
    onnxruntime = import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    actual_batches, expected_batches = [], []
    for batch_size in CHECKED_BATCH_SIZES:
        arguments = zip(_list_unique_names(module), module.example_inputs(batch_size), strict=False)
        actual_batches.append(session.run(None, {name: values.numpy() for name, values in arguments}))
        expected_batches.append(_predict_examples(module, batch_size))

    normalizer = module.geometry.normalizers[module.inference.state.output_role]
    mean = torch.from_numpy(normalizer.mean).expand(1, *normalizer.space.shape, -1)
    means, differences = split_channels(mean, normalizer.variables), []
    for index, spec in enumerate(module.output_specs):
        actual, expected = (
            torch.cat([spec.to_canonical(torch.tensor(batch[index])) for batch in batches]).numpy()
            for batches in (actual_batches, expected_batches)
        )
        if (np.isnan(actual) != np.isnan(expected)).any():
            return np.inf
        # Under a large offset, the last digit of the output's own type can round either way.
        errors = np.nan_to_num(abs(actual.astype(float) - expected) - np.spacing(abs(expected))).clip(0)
        deviations = (expected - means[spec.name].numpy()).reshape(-1, expected.shape[-1])
        valid_counts = (~np.isnan(deviations)).sum(0).clip(1)
        variation = np.hypot.reduce(np.nan_to_num(deviations), 0) / np.sqrt(valid_counts)
        differences.append((errors.reshape(deviations.shape).max(0) / variation.clip(np.finfo(float).tiny)).max())
    return float(max(differences))


def export_onnx(module: PhysicalModule, path: Path | None, overwrite: bool) -> float:
    """Convert and verify `module` with a free batch size, write it to any `path`, and return the difference."""
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise ValueError("export needs the onnx extra: pip install 'flowop[onnx]'")
    content = _convert_module(module)
    difference = _measure_difference(module, content)
    if not difference <= TOLERANCE:
        raise ValueError(
            f"in onnxruntime the outputs differ by {difference:.1e} of their variation, "
            f"more than {TOLERANCE:.0e}, so {path} is not written"
        )
    if path:
        with write_atomically(path, overwrite) as stream:
            stream.write(content)
        warn_about_training_inputs(module.inference.state, path)
    return difference
