"""`predict` against the forward pass of neuraloperator's default FNO, and its memory on many samples."""

import math

import numpy as np
import torch
from common import generate_synthetic_pairs, print_header, print_measurement, run_in_fork, time_call, time_interleaved
from feature_cases import GRID_CASES, ensure_model_file
from neuralop.models import FNO

import flowop
from flowop.messages import format_shape

BULK_POINTS = 2**19
PEER_CHUNK_POINTS = (2**13, 2**15, 2**17)
BULK_SAMPLE_COUNTS = (30, 300, 3000)


def create_peer_predictor(config, x):
    """Return a function of inputs and a batch size. Its weights are untrained, which does not change its cost."""
    model = FNO(config.modes, 1, 1, config.width, n_layers=config.depth).eval()
    mean, scale = float(x.mean()), float(x.std())

    @torch.no_grad()
    def predict(inputs, batch_size):
        chunks = torch.from_numpy(inputs)[:, None].split(batch_size)
        return torch.cat([model((chunk - mean) / scale) * scale + mean for chunk in chunks])[:, 0].numpy()

    return predict


def format_comparison(duration, peer_duration):
    return f"{duration:.4g}; {peer_duration:.4g}; **{peer_duration / duration:.2f}×**"


def compare_predictions(model_path, shape):
    surrogate, point_count = flowop.load(model_path), math.prod(shape)
    x, _ = generate_synthetic_pairs(math.ceil(BULK_POINTS / point_count), shape)
    config = surrogate.architecture.config
    predict_peer = create_peer_predictor(config, x)
    single_durations = time_interleaved([lambda: surrogate.predict(x[:1]), lambda: predict_peer(x[:1], 1)])
    batch_sizes = {math.ceil(chunk_points / point_count) for chunk_points in PEER_CHUNK_POINTS}
    if batch_sizes == {1}:
        # On so large a grid, both libraries predict one sample at a time.
        batch_size = 1
        bulk_durations = 1000 * np.array([time_call(surrogate.predict, x)[1], time_call(predict_peer, x, 1)[1]])
    else:
        batch_size = min(batch_sizes, key=lambda size: time_call(predict_peer, x, size)[1])
        bulk_durations = time_interleaved([lambda: surrogate.predict(x), lambda: predict_peer(x, batch_size)])
    return [
        f"{config.width}; {format_shape(config.modes)}; {config.depth}",
        format_comparison(*single_durations),
        format_comparison(*bulk_durations / len(x)),
        f"{len(x)}; {batch_size}",
    ]


def measure_latency(case, model, directory):
    model_path = ensure_model_file(case, directory, model)
    return run_in_fork(lambda: compare_predictions(model_path, case.shape))[0]


def benchmark_latency(directory):
    time_columns = "One sample, ms: flowop; neuraloperator; speedup", "In bulk, ms per sample"
    print_header("Prediction", "Width; modes; depth", *time_columns, "Bulk samples; the peer's best batch size")
    for title, case in GRID_CASES.items():
        print_measurement(f"`flow` at {title}", measure_latency, case, "flow", directory)
    print_measurement("`fno` at 85²", measure_latency, GRID_CASES["85²"], "fno", directory)


def measure_bulk_memory(case, sample_count, directory):
    model_path = ensure_model_file(case, directory)

    def time_prediction():
        x = np.repeat(generate_synthetic_pairs(1, case.shape)[0], sample_count, 0)
        y, seconds = time_call(lambda: flowop.load(model_path).predict(x))
        return seconds, (x.nbytes + y.nbytes) / 1e9

    (seconds, array_gigabytes), gigabytes = run_in_fork(time_prediction)
    return f"{sample_count:,}", seconds, f"{array_gigabytes:.3f}", f"{gigabytes - array_gigabytes:.3f}"


def benchmark_bulk_memory(directory):
    print_header("Bulk prediction", "Samples", "Seconds", "Inputs and outputs, GB", "Other memory, GB")
    for sample_count in BULK_SAMPLE_COUNTS:
        print_measurement("85²", measure_bulk_memory, GRID_CASES["85²"], sample_count, directory)
