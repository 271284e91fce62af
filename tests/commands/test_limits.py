"""The columns of the table in docs/limits.md, as options of the command."""

import json
from pathlib import Path

import numpy as np
import pytest

PAGE = (Path(__file__).parents[2] / "docs/limits.md").read_text(encoding="utf-8")
TABLE = next(paragraph for paragraph in PAGE.split("\n\n") if paragraph.startswith("| `--model`"))
HEADER, _, *ROWS = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in TABLE.splitlines())
UNSUPPORTED_CASES = [
    (row[0], column) for row in ROWS for column, cell in zip(HEADER[1:], row[1:], strict=True) if cell.startswith("no")
]

RNG = np.random.default_rng(0)
AMPLITUDES = RNG.permutation(np.linspace(1, 2, 24))[:, None]
GRID = np.linspace(0, 1, 12)
CLOUDS = RNG.permuted(np.c_[np.zeros(24), RNG.uniform(size=(24, 10)), np.ones(24)], axis=1)
PAIR_OPTIONS = "--input x --output y"
# The positions of the inputs and of the outputs, and the options.
CASES = {
    "One grid": (GRID, GRID, PAIR_OPTIONS),
    "One cloud": (CLOUDS[0], CLOUDS[0], f"{PAIR_OPTIONS} --input-points nodes"),
    "Outputs on other points": (GRID, CLOUDS[0], f"{PAIR_OPTIONS} --output-points nodes"),
    "Output points for each sample": (GRID, CLOUDS, f"{PAIR_OPTIONS} --output-points nodes"),
    "A cloud for each sample": (CLOUDS, CLOUDS, f"{PAIR_OPTIONS} --input-points nodes"),
    "Trajectories": (GRID, GRID, "--trajectory u"),
    "--symmetry": (GRID, GRID, f"{PAIR_OPTIONS} --symmetry flip"),
    "--continuous": (GRID, GRID, f"{PAIR_OPTIONS} --continuous"),
}


def compute_field(positions):
    return AMPLITUDES * (1 + 0.1 * np.sin(np.pi * positions))


def run_fit(run_command, model, column):
    input_positions, output_positions, options = CASES[column]
    x, y = compute_field(input_positions), -2 * compute_field(output_positions)
    np.savez("data.npz", x=x, y=y, u=x[:, None] * [[1], [0.5], [0.25]], nodes=output_positions[..., None])
    settings = "--epochs 8 --batch 9 --width 16 --depth 2 --modes 2 --learning-rate 0.1 --split 6 --quiet"
    return run_command(f"fit data.npz -o run --model {model} {options} {settings}")


@pytest.mark.parametrize("column", HEADER[1:])
def test_flow_learns_each_case(run_command, column):
    assert run_fit(run_command, "flow", column).exit_code == 0
    # The training mean scores 1, and repeating the first frame of a trajectory more than that.
    assert json.loads(Path("run/metrics.json").read_text())["test"]["relative_to_variation"] < 0.5


@pytest.mark.parametrize(("model", "column"), UNSUPPORTED_CASES)
def test_unsupported_case_prints_one_line_and_writes_nothing(run_command, model, column):
    exit_code, _, stderr = run_fit(run_command, model, column)
    assert (exit_code, len(stderr.splitlines())) == (1, 1)
    assert model in stderr
    assert not Path("run").exists()
