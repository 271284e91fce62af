"""Seven public datasets, each by one `flowop fit` command with default settings."""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

from common import print_header, print_measurement, read_metrics, run_flowop


class PublicDataset(NamedTuple):
    arguments: str
    test_sample_count: int
    """The expected size of the split."""
    target_error: str


DATASETS = {
    "pina-advection": PublicDataset(
        "advection_input_training.pt advection_output_training.pt"
        " --input advection_input_training --output advection_output_training"
        " --test advection_input_testing.pt advection_output_testing.pt",
        1000,
        "0.01%",
    ),
    "lu-poisson-notch": PublicDataset("poisson_test_ls_0.2_5082.npz --split 80:", 20, "0.001%"),
    "magnet-n87": PublicDataset(
        "N87_Trapezoidal_Cycle.mat --input B_Field --input Frequency --output H_Field --split 4::5", 34, "5%"
    ),
    "matlab-pendulum": PublicDataset(
        "fno_data_64.mat --input f_samples --output theta_samples --split 600", 600, "18%"
    ),
    "pina-holed-poisson": PublicDataset(
        "holed_poisson.pt --input mu --output u --output-points x --output-points y --cells triang --split 0.7",
        85,
        "0.3%",
    ),
    "lu-diffreact": PublicDataset("dr_train_ls_0.5_1e5.npz --split 200", 200, "1%"),
    "burgers-small": PublicDataset("burgers_train_16.pt --test burgers_test_16.pt", 400, "Half of neuraloperator's"),
}


def fit_and_score(directory, dataset, seconds, seed):
    with tempfile.TemporaryDirectory() as run_directory:
        arguments = *dataset.arguments.split(), "-o", run_directory, "--seconds", seconds, "--seed", seed, "--quiet"
        usage = run_flowop("fit", *arguments, working_directory=directory, timeout=2 * seconds + 60)
        metrics = read_metrics(run_directory)
    test = metrics["test"]
    if test["samples"] != dataset.test_sample_count:
        raise ValueError(f"the split has {test['samples']} test samples, expected {dataset.test_sample_count}")
    error = f"{100 * test['relative_l2']:.3g}%"
    return f"`{metrics['model']}`", test["samples"], error, dataset.target_error, metrics["seconds"], usage.seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="has a subdirectory for each dataset, with its published files")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=DATASETS, default=list(DATASETS))
    options = parser.parse_args()
    print_header("Dataset", "Model", "Test samples", "Test error", "Target", "Fit, s", "Whole command, s")
    for name in options.only:
        directory = options.directory / name
        print_measurement(f"`{name}`", fit_and_score, directory, DATASETS[name], options.seconds, options.seed)


if __name__ == "__main__":
    main()
