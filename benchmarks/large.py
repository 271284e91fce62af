"""Command-line fits on an HDF5 file that is streamed from disk, and on clouds of many points."""

import argparse
import math
import os
import tempfile
from pathlib import Path

import h5py
import numpy as np
from common import (
    generate_synthetic_clouds,
    generate_synthetic_pairs,
    print_header,
    print_measurement,
    print_row,
    read_metrics,
    read_metrics_stream,
    run_flowop,
)

SHAPE = (128, 128)
BLOCK_SAMPLES = 1000
BLOCK_BYTES = 2 * 4 * BLOCK_SAMPLES * math.prod(SHAPE)
IN_MEMORY_BLOCKS = 3
"""Few enough that a fit reads the arrays into memory."""
ROUND_COUNT = 3


def write_pairs(path, block_count):
    with h5py.File(path, "w") as file:
        x, y = (file.create_dataset(name, (block_count * BLOCK_SAMPLES, *SHAPE), "f4") for name in "xy")
        for block_index in range(block_count):
            block = slice(block_index * BLOCK_SAMPLES, (block_index + 1) * BLOCK_SAMPLES)
            x[block], y[block] = generate_synthetic_pairs(BLOCK_SAMPLES, SHAPE, seed=block_index)


def drop_from_page_cache(path):
    with path.open("rb") as file:
        # Dirty pages cannot be dropped.
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_throughput(run_directory):
    """Return the samples per second between the first and the last record of training."""
    first, *_, last = [record for record in read_metrics_stream(run_directory) if record["progress"] < 1]
    sample_count = (last["epoch"] - first["epoch"]) * read_metrics(run_directory)["samples"]["training"]
    return sample_count / (last["seconds"] - first["seconds"])


def fit_pairs(path, options):
    """Return the peak memory in gigabytes, and the throughput."""
    drop_from_page_cache(path)
    run_directory = path.with_suffix("")
    # With one batch size for all stages, and a fixed fraction of the time for each, both fits do the same work.
    flags = "--model", "flow", "--batch", options.batch, "--seconds", options.seconds, "--quiet", "--overwrite"
    usage = run_flowop("fit", path, "-o", run_directory, *flags, timeout=options.seconds + 90)
    return usage.gigabytes, read_throughput(run_directory)


def benchmark_streaming(options):
    with tempfile.TemporaryDirectory() as directory:
        paths = Path(directory) / "in-memory.h5", Path(directory) / "streamed.h5"
        write_pairs(paths[0], IN_MEMORY_BLOCKS)
        write_pairs(paths[1], math.ceil(options.gigabytes * 1e9 / BLOCK_BYTES))
        peaks, throughputs = np.transpose([[fit_pairs(path, options) for path in paths] for _ in range(ROUND_COUNT)])
        print_header("128² pairs, cold page cache", "File, GB", "Peak memory, GB", "Samples per second", "Ratio")
        for path, peak, throughput in zip(paths, peaks, throughputs, strict=True):
            per_round = ", ".join(f"{value:.0f}" for value in throughput)
            ratio = np.median(throughput / throughputs[0])
            print_row(path.stem, path.stat().st_size / 1e9, peak.max(), per_round, f"{ratio:.0%}")


def fit_clouds(is_shared, options):
    with tempfile.TemporaryDirectory() as directory:
        path, run_directory = Path(directory) / "clouds.npz", Path(directory) / "run"
        np.savez(path, **generate_synthetic_clouds(options.clouds, options.points, is_shared=is_shared))
        flags = "--model", "flow", "--seconds", options.cloud_seconds, "--quiet"
        usage = run_flowop("fit", path, "-o", run_directory, *flags)
        metrics = read_metrics(run_directory)
    return usage.gigabytes, metrics["steps"], metrics["seconds"], usage.seconds


def benchmark_clouds(options):
    title = f"{options.clouds} clouds of {options.points:,} points"
    print_header(title, "Peak memory, GB", "Steps", "Fit, s", "Whole command, s")
    print_measurement("Shared points", fit_clouds, True, options)
    print_measurement("Per-sample points", fit_clouds, False, options)


def main():
    benchmarks = {"streaming": benchmark_streaming, "clouds": benchmark_clouds}
    parser = argparse.ArgumentParser(description=__doc__, epilog="The files go to TMPDIR, which must be on a disk.")
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=list(benchmarks))
    parser.add_argument("--gigabytes", type=float, default=10)
    parser.add_argument("--seconds", type=float, default=30, help="for each fit on the HDF5 files")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--clouds", type=int, default=16)
    parser.add_argument("--points", type=int, default=100_000)
    parser.add_argument("--cloud-seconds", type=float, default=45)
    options = parser.parse_args()
    for name in options.only:
        benchmarks[name](options)


if __name__ == "__main__":
    main()
