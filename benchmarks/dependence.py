"""The reported error and the interval coverage on dependent samples, against those on independent ones."""

import argparse
import warnings

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

import flowop

MODE_COUNT = 10
SAMPLE_COUNT = 400
NODES = np.linspace(0, 1, 24)
MODES = np.cos(np.pi * np.arange(MODE_COUNT)[:, None] * NODES) / np.sqrt(1 + np.arange(MODE_COUNT)[:, None])
MODEL_OPTIONS = {"ridge": {}, "kernel-ridge": {}, "flow": {"width": 8, "depth": 2, "epochs": 3}}


def generate_reruns(rng):
    designs = rng.normal(size=(SAMPLE_COUNT // 4, MODE_COUNT))
    return designs[rng.integers(len(designs), size=SAMPLE_COUNT)] + 0.01 * rng.normal(size=(SAMPLE_COUNT, MODE_COUNT))


def generate_oscillators(rng):
    """One series of damped oscillators that noise drives."""
    denominators = [[1, -1.92 * np.cos(frequency), 0.96**2] for frequency in rng.uniform(0.05, 0.2, MODE_COUNT)]
    series = np.array([lfilter([1], denominator, rng.normal(size=20 * SAMPLE_COUNT)) for denominator in denominators])
    return (series / series.std(1, keepdims=True)).T[-SAMPLE_COUNT:]


def generate_shuffled_series(rng):
    series = gaussian_filter1d(rng.normal(size=(20 * SAMPLE_COUNT, MODE_COUNT)), 6, axis=0, mode="wrap")
    return rng.permutation((series / series.std())[:SAMPLE_COUNT])


def generate_rotations(rng):
    """25 short series, each an arc between two independent states."""
    first, second = rng.normal(size=(2, 25, 1, MODE_COUNT))
    angles = np.linspace(0, 0.8, SAMPLE_COUNT // 25)[:, None]
    return (first * np.cos(angles) + second * np.sin(angles)).reshape(-1, MODE_COUNT)


GENERATORS = {
    "Noisy reruns": generate_reruns,
    "One series": generate_oscillators,
    "One shuffled series": generate_shuffled_series,
    "25 series": generate_rotations,
}


def create_pairs(coefficients):
    x = coefficients @ MODES
    return x, np.sin(x) + np.cumsum(x**2, axis=1) / len(NODES)


def measure_fit(generate, model, seed):
    """Return the true error over the reported one, and the coverage of 90% intervals."""
    rng = np.random.default_rng(seed)
    surrogate = flowop.fit(*create_pairs(generate(rng)), model=model, axes="sx", quiet=True, **MODEL_OPTIONS[model])
    x, y = create_pairs(rng.normal(size=(500, MODE_COUNT)))
    ratio = surrogate.evaluate(x, y)["relative_l2"] / surrogate.metrics["held_out"]["relative_l2"]
    try:
        lower, upper = surrogate.interval(x)
    except ValueError:
        return f"{ratio:.2f}×, no intervals"
    return f"{ratio:.2f}×, {np.mean((lower <= y) & (y <= upper)):.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100])
    parser.add_argument("--models", nargs="+", choices=MODEL_OPTIONS, default=list(MODEL_OPTIONS))
    options = parser.parse_args()
    warnings.simplefilter("ignore", flowop.FlowopWarning)
    for name, generate in GENERATORS.items():
        cells = ["; ".join(measure_fit(generate, model, seed) for seed in options.seeds) for model in options.models]
        print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
