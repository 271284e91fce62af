"""Time to accuracy: flowop's defaults against neuraloperator's FNO, with a separate fit for every budget."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from common import (
    TEST_SAMPLES,
    TEST_SEED,
    compute_error,
    format_errors,
    load_pairs,
    load_split,
    print_header,
    print_row,
)
from holdout_problems import HOLDOUT_PROBLEMS
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullLocator
from peer import LONG_RUN_SETTINGS, SETTINGS, fit_fno

import flowop
from flowop.problems import PROBLEMS
from flowop.surrogate.devices import has_fast_bfloat16

TITLES = {
    "darcy": "Darcy 64²",
    "burgers": "Burgers 1024",
    "navier-stokes": "Navier–Stokes 64²",
    "darcy-3d": "Darcy 32³",
    "wave": "Wave 64²",
    "allen-cahn": "Allen–Cahn 64²",
}
FLOWOP, FLOAT32, PEER = "flowop", "flowop in float32", "neuraloperator"
FLOWOP_METHODS = (FLOWOP, FLOAT32) if has_fast_bfloat16(torch.device("cpu")) else (FLOWOP,)
SHORT_BUDGET, COMMON_BUDGET, LONG_BUDGET = 20, 60, 600
STYLES = {FLOWOP: "C0o-", FLOAT32: "C0x:", PEER: "C1s-"}


def get_budgets(method):
    return (COMMON_BUDGET, LONG_BUDGET) if method == PEER else (SHORT_BUDGET, COMMON_BUDGET)


def fit_predictor(method, problem, training, seconds, seed):
    if method == PEER:
        settings = SETTINGS if seconds <= COMMON_BUDGET else LONG_RUN_SETTINGS
        return fit_fno(*training, seconds, settings[problem], seed)
    precision = "float32" if method == FLOAT32 else "auto"
    return flowop.fit(*training, seconds=seconds, seed=seed, precision=precision, device="cpu", quiet=True).predict


def compare_methods(problem, methods, seed_count):
    """Print and return the median error of each method at each budget. Only the first column has several seeds."""
    training, test = load_split(problem)
    errors, fine_grid_error = defaultdict(list), None
    for method in methods:
        for seconds in get_budgets(method):
            for seed in range(1 if errors else seed_count):
                predict = fit_predictor(method, problem, training, seconds, seed)
                errors[method, seconds].append(compute_error(predict, test))
            if (problem, method, seconds) == ("darcy", FLOWOP, COMMON_BUDGET):
                fine_grid_error = compute_error(predict, load_pairs("darcy", TEST_SAMPLES, TEST_SEED, resolution=127))
    print_row(TITLES[problem], *map(format_errors, errors.values()))
    if fine_grid_error is not None:
        print_row("The same test solutions at 127²", "", f"{fine_grid_error:.3g}%")
    return {key: np.median(values) for key, values in errors.items()}


def plot_errors(results, methods, path):
    figure = Figure((10, 5.5), layout="constrained")
    for axes, (problem, errors) in zip(figure.subplots(2, 3, sharex=True).flat, results.items(), strict=False):
        for method in methods:
            budgets = get_budgets(method)
            axes.loglog(budgets, [errors[method, seconds] for seconds in budgets], STYLES[method], label=method)
        if PEER in methods:
            axes.axhline(errors[PEER, LONG_BUDGET], color="C1", linewidth=0.5)
        axes.set(title=TITLES[problem], xticks=(20, 60, 200, 600))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set(major_formatter=FormatStrFormatter("%g"), minor_locator=NullLocator())
    figure.supxlabel("Budget, s")
    figure.supylabel("Test error, %")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)


def print_error_ratios(results):
    for method in FLOWOP_METHODS:
        ratios = [errors[method, COMMON_BUDGET] / errors[PEER, COMMON_BUDGET] for errors in results.values()]
        mean_ratio = np.exp(np.log(ratios).mean())
        print(f"\nAt {COMMON_BUDGET} s, the error of {method} is {mean_ratio:.2f} of the peer's, as a geometric mean.")


def compare_on_darcy_small(directory, methods, seed_count):
    def read_pairs(name):
        tensors = torch.load(directory / f"darcy_{name}.pt", weights_only=True)
        return tensors["x"].numpy(), tensors["y"].numpy()

    print_header("Problem", *methods)
    training = read_pairs("train_16")
    predictors = {
        method: [fit_predictor(method, "darcy-small", training, SHORT_BUDGET, seed) for seed in range(seed_count)]
        for method in methods
    }
    for resolution in (16, 32):
        test = read_pairs(f"test_{resolution}")
        errors = [[compute_error(predict, test) for predict in predictors[method]] for method in methods]
        print_row(f"`darcy-small` at {resolution}²", *(format_errors(values, SHORT_BUDGET) for values in errors))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="*", choices=TITLES, default=list(TITLES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-peer", action="store_true", help="fit only flowop")
    parser.add_argument("--plot", type=Path, help="the image file for the plot of error against budget")
    parser.add_argument("--darcy-small", type=Path, help="the directory of neuraloperator's darcy_*.pt files")
    options = parser.parse_args()
    PROBLEMS.update(HOLDOUT_PROBLEMS)
    peers = [] if options.no_peer else [PEER]
    if options.problems:
        methods = [*FLOWOP_METHODS, *peers]
        print_header("Problem", *(f"{method}, {seconds} s" for method in methods for seconds in get_budgets(method)))
        results = {problem: compare_methods(problem, methods, options.seeds) for problem in options.problems}
        if peers:
            print_error_ratios(results)
        if options.plot:
            plot_errors(results, methods, options.plot)
    if options.darcy_small:
        compare_on_darcy_small(options.darcy_small, [FLOWOP, *peers], options.seeds)


if __name__ == "__main__":
    main()
