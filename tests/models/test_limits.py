"""The tables of the manual agree with the models."""

import re
from pathlib import Path

import numpy as np
import pytest

import flowop
from flowop.models.registry import MODEL_SPECS

DOCS = Path(__file__).parents[2] / "docs"
SAMPLE_COUNT, POINT_COUNT = 16, 8
MAX_ERROR = 0.75
"""Relative to the variation between samples: a model that ignores its input scores about 1."""
SCHEDULES = {"basis": (20, 0.04), "deeponet": (25, 0.04), "driven": (20, 0.2)}
"""The epochs and learning rate of the models that converge slowly."""


def read_table(page, heading):
    """Return the first table under `heading`, as a dict of rows by their first cell."""
    section = (DOCS / page).read_text(encoding="utf-8").split(f"## {heading}\n")[1]
    table = next(block for block in section.strip().split("\n\n") if block.startswith("|"))
    columns, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.splitlines())
    return {row[0]: dict(zip(columns[1:], row[1:], strict=True)) for row in rows}


SUPPORT_TABLE = read_table("limits.md", "What each model accepts")
NODES = np.linspace(0, 1, POINT_COUNT)[:, None]
CLOUDS = np.random.default_rng(0).uniform(size=(SAMPLE_COUNT, POINT_COUNT + 1, 1))
CASES = {
    "One grid": ({}, {}),
    "One cloud": ({"input_points": CLOUDS[0]}, {}),
    "Outputs on other points": ({"output_points": CLOUDS[0]}, {}),
    "Output points for each sample": ({"output_points": CLOUDS}, {}),
    "A cloud for each sample": ({"input_points": CLOUDS}, {}),
    "--symmetry": ({}, {"symmetry": "flip"}),
    "--continuous": ({}, {"continuous": True}),
}


def fit_and_evaluate(model, column):
    """Return the error of a short fit of a map that is linear in one amplitude, and symmetric under a flip."""
    epochs, learning_rate = SCHEDULES.get(model, (10, 0.1))
    options = {"model": model, "width": 16, "depth": 2, "modes": 2, "quiet": True}
    options |= {"epochs": epochs, "learning_rate": learning_rate, "batch": 8}
    amplitudes = np.linspace(1, 2, SAMPLE_COUNT)[:, None]

    def sample_functions(points):
        return amplitudes * (1 + 0.1 * np.sin(np.pi * points[..., 0]))

    if column == "Trajectories":
        u = sample_functions(NODES)[:, None] * [[1], [0.5], [0.25]]
        return flowop.fit_trajectories(u, **options).evaluate(u)["relative_to_variation"]
    geometry, case_options = CASES[column]
    input_points = geometry.get("input_points", NODES)
    x, y = sample_functions(input_points), -2 * sample_functions(geometry.get("output_points", input_points))
    return flowop.fit(x, y, **geometry, **case_options, **options).evaluate(x, y, **geometry)["relative_to_variation"]


def test_the_support_table_has_every_model():
    assert set(SUPPORT_TABLE) == set(read_table("models.md", "The models")) == set(MODEL_SPECS)


@pytest.mark.parametrize("model", SUPPORT_TABLE)
def test_a_model_learns_what_the_table_says_and_rejects_the_rest(model):
    for column, cell in SUPPORT_TABLE[model].items():
        if cell.startswith("yes"):
            assert fit_and_evaluate(model, column) < MAX_ERROR, column
        else:
            with pytest.raises(ValueError, match=re.escape(model)):
                fit_and_evaluate(model, column)


def test_the_documented_defaults_are_those_of_the_registry():
    expected = {
        name: {
            "--width": str(spec.default_width),
            "--depth": str(spec.default_depth),
            "--learning-rate": str(spec.default_learning_rate),
            "--modes": "yes" if spec.is_spectral else "no",
        }
        for name, spec in MODEL_SPECS.items()
        if not spec.is_closed_form
    }
    assert read_table("models.md", "Default hyperparameters") == expected
