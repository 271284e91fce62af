"""Fill values and outliers are rejected or masked before training, and heavy tails are not."""

import json
from dataclasses import replace

import numpy as np
import pytest

import flowop
from flowop.cli import main
from flowop.data.lazy import LazyArray
from flowop.data.options import ReadOptions
from flowop.fitting.preparation import outliers
from flowop.io.arguments import read_pairs
from flowop.options import FitOptions

POSITIONS = np.linspace(0, 1, 16)
RIDGE = {"model": "ridge", "quiet": True}


def generate_pairs(sample_count=60, seed=0):
    x = np.random.default_rng(seed).normal(size=(sample_count, 4)) @ np.cos(np.pi * np.arange(4)[:, None] * POSITIONS)
    return x, x.cumsum(1) / 16


@pytest.mark.parametrize(
    ("name", "offset", "value"),
    [("x", 0, -9999), ("y", 0, 9999), ("y", 0, 1e20), ("x", 300, -999), ("y", 1e5, -9999), ("y", 0, 4321.5)],
)
def test_one_bad_value_is_named(name, offset, value):
    arrays = {key: values + offset for key, values in zip("xy", generate_pairs(), strict=True)}
    arrays[name][17, 5] = value
    with pytest.raises(
        ValueError, match=f"{name}: sample 17 has the value .*outliers='mask'.*outliers='keep'"
    ) as error:
        flowop.fit(**arrays, **RIDGE)
    assert f"value {value:g}," in str(error.value)


@pytest.mark.parametrize("name", ["u", "forcing", "parameters"])
def test_each_array_of_trajectories_is_checked(name):
    rng = np.random.default_rng(0)
    arrays = {"u": rng.random((20, 5, 1)), "forcing": rng.random((20, 5, 1)), "parameters": rng.random((20, 1))}
    arrays[name][7, -1] = -9999
    with pytest.raises(ValueError, match=f"{name}: sample 7 has the value -9999"):
        flowop.fit_trajectories(**arrays, epochs=1, quiet=True)


HEAVY_TAILS = {
    "log-normal": lambda rng: np.exp(3 * rng.normal(size=(60, 16))),
    "Student-t": lambda rng: rng.standard_t(2, (60, 16)),
    "singularity": lambda rng: 1e6 / np.abs(POSITIONS - rng.random((60, 1))),
    "shock": lambda rng: np.where(rng.random((60, 1)) > POSITIONS, 1e5, rng.random((60, 1))),
    "sparse spikes": lambda rng: (rng.random((60, 16)) < 0.003) * rng.normal(0, 1e4, (60, 16)),
    "point sources": lambda rng: 4096 * np.eye(16)[rng.integers(16, size=60)] + rng.normal(0, 1e-3, (60, 16)),
    "two values": lambda rng: np.where(rng.random((60, 16)) < 0.002, 1e6, 1.0),
    "sweep": lambda rng: 10.0 ** rng.integers(10, 21, (60, 1)),
    "zero among positive values": lambda rng: np.r_[0, 300 + rng.random(59)][:, None],
}


@pytest.mark.parametrize("name", HEAVY_TAILS)
def test_heavy_tails_are_accepted(name):
    for seed in range(5):
        dataset = read_pairs(
            HEAVY_TAILS[name](np.random.default_rng(seed)),
            generate_pairs()[1],
            options=ReadOptions(axes=["x=sc", "y=sx"]),
        )
        assert outliers.screen_outliers(dataset, None, FitOptions())[0] is dataset


def test_masking_recovers_the_map_and_keeping_does_not():
    (x, y), test = generate_pairs(), generate_pairs(10, seed=1)
    x[3, 2], y[17] = -9999, 1e4 * y[17]
    assert flowop.fit(x, y, outliers="mask", **RIDGE).evaluate(*test)["relative_l2"] < 1e-5
    with pytest.warns(flowop.FlowopWarning):
        assert flowop.fit(x, y, outliers="keep", **RIDGE).evaluate(*test)["relative_l2"] > 0.1


def test_a_filled_region_becomes_missing():
    x, y = generate_pairs()
    y[:, :10] = 1e20
    with pytest.raises(ValueError, match=r"y: sample 0 has the value 1e\+20.*60 samples"):
        flowop.fit(x, y, **RIDGE)
    prediction = flowop.fit(x, y, outliers="mask", **RIDGE).predict(x)
    assert np.isnan(prediction[:, :10]).all()
    np.testing.assert_allclose(prediction[:, 10:], y[:, 10:], atol=1e-4)


def test_the_command_screens_test_samples(tmp_path, capsys):
    x, y = generate_pairs()
    y[4, 3] = y[55, 3] = x[57, 3] = -9999
    np.savez(tmp_path / "data.npz", x=x, y=y)
    arguments = ["fit", str(tmp_path / "data.npz"), "--split", "50:", "--model", "ridge", "-o", str(tmp_path / "run")]
    with pytest.raises(SystemExit):
        main(arguments)
    assert "x: sample 57 has the value -9999" in (message := " ".join(capsys.readouterr().err.split()))
    assert "--outliers mask" in message
    main([*arguments, "--outliers", "mask"])
    test = json.loads((tmp_path / "run" / "metrics.json").read_text())["test"]
    assert test["samples"] == 9
    assert test["relative_l2"] < 1e-5


@pytest.mark.parametrize("name", ["x", "y"])
def test_streamed_samples_are_checked_when_they_are_read(name, monkeypatch):
    monkeypatch.setattr(outliers, "SCANNED_VALUES", 16 * 10)
    arrays = dict(zip("xy", generate_pairs(), strict=True))
    arrays[name][17, 5] = -9999
    dataset = read_pairs(**arrays)
    streamed = (replace(variable, values=LazyArray.from_array(variable.values)) for variable in dataset.variables)
    dataset = replace(dataset, variables=tuple(streamed))
    screened = outliers.screen_outliers(dataset, None, FitOptions())[0]
    with pytest.raises(ValueError, match=f"{name}: sample 17 has the value -9999"):
        screened[name].values[np.array([2, 17])]
    masked = outliers.screen_outliers(dataset, None, FitOptions(outliers="mask"))[0][name].values[:]
    assert np.nanmin(masked) > -10
    assert (masked[..., 0] != arrays[name]).sum() == 1
