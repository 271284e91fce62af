"""`predict`, `evaluate` and `export` on files with points, labels and time."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy.io import netcdf_file

import flowop

FIXTURES = Path(__file__).parents[1] / "fixtures"
RIDGE = "--model ridge --quiet"
NETWORK = "--epochs 2 --width 8 --depth 1 --model flow --quiet"


def test_predict_counts_ood_samples_and_writes_bounds_and_flags(run_command, antiderivative_pairs):
    x, y = antiderivative_pairs
    model = flowop.fit(x, y + np.random.default_rng(0).normal(0, 0.01, y.shape), model="ridge", quiet=True)
    model.save("run/model.safetensors")
    new_x = x[:6] * [[1], [1], [30], [1], [30], [1]]
    np.savez("new.npz", x=new_x)
    assert "2 of 6 samples are out-of-distribution" in run_command("predict run new.npz -o plain.npz").stderr
    assert list(np.load("plain.npz")) == ["y"]
    assert run_command("predict run new.npz -o out.npz --flags --interval 0.8 --whole").exit_code == 0
    with np.load("out.npz") as out:
        assert np.flatnonzero(out["unfamiliar"]).tolist() == [2, 4]
        np.testing.assert_array_equal([out["y_lower"], out["y_upper"]], model.interval(new_x, 0.8, whole=True))


def test_bounds_cannot_replace_an_output(run_command, antiderivative_pairs):
    x, y = antiderivative_pairs
    np.savez("data.npz", x=x, y=y, y_lower=-y)
    assert run_command(f"fit data.npz -o run --input x --output y --output y_lower {RIDGE}").exit_code == 0
    assert "y_lower: an output has this name" in run_command("predict run data.npz -o out.npz --interval 0.9").stderr


def test_model_without_an_ood_detector_predicts(run_command):
    np.savez("new.npz", x=np.load(FIXTURES / "format-1/expected.npz")["x"])
    predict = f"predict '{FIXTURES}/format-1/flow.safetensors' new.npz"
    assert run_command(f"{predict} -o out.npz").exit_code == 0
    exit_code, _, stderr = run_command(f"{predict} -o flags.npz --flags")
    assert (exit_code, "20" in stderr) == (1, True)


def test_bounds_of_an_exact_fit_cover_its_rounding_error(run_command):
    x = np.random.default_rng(0).normal(size=(200, 4)) @ np.cos(np.arange(4)[:, None] * np.linspace(0, 3, 32))
    y = 280 + x.cumsum(1)
    np.savez("data.npz", x=x, y=y)
    assert run_command(f"fit data.npz -o run --split 100 {RIDGE}").exit_code == 0
    assert run_command("predict run data.npz -o out.npz --split 100 --interval 0.9").exit_code == 0
    lower, upper = (np.load("out.npz")[name] for name in ("y_lower", "y_upper"))
    assert ((lower <= y[100:]) & (y[100:] <= upper)).mean() > 0.87
    assert (upper - lower).max() < 1e-4


def test_point_rows_are_predicted_as_rows(run_command, antiderivative_pairs):
    x, rng = antiderivative_pairs[0], np.random.default_rng(0)
    sample_indices, points = rng.integers(0, 30, 1200), rng.random((1200, 1))
    np.savez("rows.npz", X_train0=x[sample_indices], X_train1=points, y_train=x[sample_indices, :1] * (1 + points))
    sample_indices, points = sample_indices[:300], points[:300]
    np.savez("new.npz", X_test0=x[sample_indices], X_test1=points)
    assert run_command(f"fit rows.npz -o run {NETWORK}").exit_code == 0
    assert run_command("predict run new.npz -o out.npz").exit_code == 0
    rows, model = np.load("out.npz")["y_train"], flowop.load("run")
    assert rows.shape == (300, 1)
    for index in (0, 17):
        is_selected = sample_indices == index
        expected = model.predict(x[[index]], output_points=points[is_selected])
        np.testing.assert_allclose(rows[is_selected].T, expected, atol=1e-4)


def test_generated_meshes_need_no_options(run_command):
    assert run_command("generate holes -o data.npz --samples 8 --resolution 12").exit_code == 0
    assert run_command(f"fit data.npz -o run {NETWORK}").exit_code == 0
    assert run_command("predict run data.npz -o out.npz").exit_code == 0
    with np.load("data.npz") as data, np.load("out.npz") as out:
        np.testing.assert_array_equal(out["y"], flowop.load("run").predict(data["x"], input_points=data["points"]))
    assert "give a file with the points" in run_command("export run -o model.onnx").stderr


def test_named_dimensions_and_units_are_conformed(run_command, darcy_pairs):
    x = darcy_pairs[1][:, :9, :9].astype(float)
    y = x.cumsum(1)

    def write_netcdf(path, units="m", factor=1, **orders):
        with netcdf_file(path, "w") as file:
            for name, size in zip("nij", x.shape, strict=True):
                file.createDimension(name, size)
            for (name, order), values in zip(orders.items(), (x, y), strict=True):
                variable = file.createVariable(name, "d", list(order))
                variable[:], variable.units = factor * np.einsum(f"nij->{order}", values), units

    write_netcdf("mixed.nc", x="nij", y="nji")
    write_netcdf("other.nc", x="jin", y="inj")
    write_netcdf("feet.nc", "ft", 1 / 0.3048, x="nij", y="nji")
    assert "read as (samples, y, x)" in run_command("fit mixed.nc -o run --model ridge").stderr
    for name in ("other", "feet"):
        assert run_command(f"predict run {name}.nc -o {name}.npz").exit_code == 0
        np.testing.assert_allclose(np.load(f"{name}.npz")["y"], y.swapaxes(1, 2), atol=0.01 * y.std())
        assert json.loads(run_command(f"evaluate run {name}.nc --json").stdout)["relative_l2"] < 0.01


@pytest.mark.parametrize("order", ["acbd", "dcba", "badc"])
def test_column_range_is_matched_by_header(run_command, order):
    values = np.random.default_rng(0).normal(size=(30, 4))
    y = values @ [1, 2, 3, 4]
    np.savetxt("old.csv", np.c_[values, y], delimiter=",", header="a,b,c,d,y")
    np.savetxt("new.csv", values[:, list(map("abcd".index, order))], delimiter=",", header=",".join(order))
    assert run_command(f"fit old.csv -o run --input a:d --output y {RIDGE}").exit_code == 0
    assert run_command("predict run new.csv -o out.npz").exit_code == 0
    np.testing.assert_allclose(np.load("out.npz")["y"][:, 0], y, atol=1e-4)


def test_key_joins_a_table_to_files(run_command):
    loads, shape = np.random.default_rng(0).uniform(1, 2, 8), np.sin(np.linspace(0, 3, 16))
    Path("cases").mkdir()
    for index, load in enumerate(loads):
        np.savez(f"cases/case_{index}.npz", u=load * shape)
    # Both text columns name the files, so only the option can choose.
    rows = [f"case_{(index + 1) % 8},case_{index},{loads[index]}" for index in reversed(range(8))]
    Path("designs.csv").write_text("\n".join(["parent,name,load", *rows]))
    assert run_command(f"fit cases designs.csv -o run --input load --output u --key name {RIDGE}").exit_code == 0
    np.testing.assert_allclose(flowop.load("run").predict(np.array([[1.5]]))[0], 1.5 * shape, atol=1e-4)
    scores = json.loads(run_command("evaluate run cases designs.csv --json").stdout)
    assert scores["relative_l2"] < 1e-4
    stdout = run_command("evaluate run cases designs.csv --split 2").stdout
    assert re.search(r"Scored load → u on 2 samples \(\S*case_6, \S*case_7\) of 9 files in .*cases/", stdout)


def test_generated_trajectories_fit_roll_out_and_evaluate(run_command):
    assert run_command("generate burgers -o data.npz --samples 12 --resolution 32 --frames 5").exit_code == 0
    assert "Error against time" in run_command(f"fit data.npz -o run --split 2 {NETWORK}").stdout
    u, t = np.load("data.npz").values()
    dynamics = flowop.load("run")
    np.save("start.npy", u[:, 0])
    for arguments, times, first_frame in [
        ("data.npz", t, 0),
        ("start.npy", t, 0),
        ("data.npz --times 0.1 3", [0, 0.1, 3], 1),
    ]:
        assert run_command(f"predict run {arguments} -o out.npz --overwrite").exit_code == 0
        with np.load("out.npz") as out:
            np.testing.assert_allclose(out["u"], dynamics.rollout(u[:, 0], times=times)[:, first_frame:], atol=1e-6)
            np.testing.assert_allclose(out["t"], times[first_frame:])
    last_errors = dynamics.rollout(u[:, 0], times=t)[:, -1] - u[:, -1]
    expected = np.mean(np.linalg.norm(last_errors, axis=1) / np.linalg.norm(u[:, -1], axis=1))
    assert json.loads(run_command("evaluate run data.npz --json").stdout)["by_time"][-1] == pytest.approx(
        expected, 1e-3
    )
    assert "--steps 4 is not for" in run_command("evaluate run data.npz --steps 4").stderr
    assert "--output is not for" in run_command("evaluate run data.npz --output u").stderr


def test_rollout_bounds_are_at_the_requested_times(run_command):
    clock = np.arange(4.0)
    u = np.random.default_rng(0).uniform(1, 2, (60, 1, 1)) * 0.8 ** clock[:, None] * np.linspace(1, 2, 8)
    np.savez("data.npz", u=u, clock=clock)
    assert run_command(f"fit data.npz -o run --trajectory u --times clock --reserve 0.5 {NETWORK}").exit_code == 0
    assert run_command("predict run data.npz -o out.npz --times 1 2.5 --interval 0.9 --flags").exit_code == 0
    with np.load("out.npz") as out:
        assert set(out) == {"clock", "u", "u_lower", "u_upper", "unfamiliar"}
        expected = np.array(flowop.load("run").interval(u[:, 0], [0, 1, 2.5]))[:, :, 1:]
        np.testing.assert_allclose([out["u_lower"], out["u_upper"]], expected, atol=1e-6)

    requested_times = np.c_[np.zeros(60), np.linspace(1, 2, 60)]
    np.savez("ends.npz", u=u[:, 0], ends=requested_times)
    assert run_command("predict run ends.npz -o ends_out.npz --times ends --subset 50:").exit_code == 0
    expected = flowop.load("run").rollout(u[50:, 0], requested_times[50:])
    np.testing.assert_allclose(np.load("ends_out.npz")["u"], expected, atol=1e-6)


def test_one_trajectory_is_not_read_as_many_states(run_command, antiderivative_pairs):
    t = np.linspace(0, 1, 6)
    u = antiderivative_pairs[0][:12, None] * np.exp(-t)[:, None]
    np.savez("data.npz", u=u, t=t)
    np.savez("one.npz", u=u[0], t=t)
    np.savez("six.npz", u=u[:6, 0], t=t)
    assert run_command(f"fit data.npz -o run {NETWORK}").exit_code == 0
    assert "one trajectory or 6 states" in run_command("predict run one.npz -o out.npz").stderr
    assert run_command("predict run six.npz -o out.npz").exit_code == 0
    np.testing.assert_allclose(np.load("out.npz")["u"][:, 0], u[:6, 0], atol=1e-6)


def test_export_has_the_requested_resolution_and_the_points_of_the_file(run_command, antiderivative_pairs):
    onnxruntime = pytest.importorskip("onnxruntime")
    (x, y), nodes = antiderivative_pairs, np.linspace(0, 1, 17)[:, None] ** 2
    np.savez("data.npz", x=x, y=y[:, ::2], nodes=nodes)
    np.savez("probes.npz", x=x, nodes=nodes[3::4])
    assert run_command(f"fit data.npz -o run --output-points nodes {RIDGE}").exit_code == 0
    assert run_command("export run probes.npz -o model.onnx --resolution 17").exit_code == 0
    (prediction,) = onnxruntime.InferenceSession("model.onnx").run(None, {"x": x[:3, ::2].copy()})
    np.testing.assert_allclose(prediction, flowop.load("run").predict(x[:3, ::2])[:, 3::4], atol=1e-4)


def test_model_of_a_moving_mesh_exports_at_its_nodes(run_command):
    onnxruntime = pytest.importorskip("onnxruntime")
    rng = np.random.default_rng(0)
    size = rng.uniform(1, 1.2, (30, 1))
    points = rng.random((60, 2)) * size[..., None]
    np.savez("data.npz", size=size, u=points[..., 0] + size, points=points)
    assert run_command(f"fit data.npz -o run --input size --output u --output-points points {RIDGE}").exit_code == 0
    assert "give no file" in run_command("export run data.npz -o model.onnx").stderr
    assert run_command("export run -o model.onnx").exit_code == 0
    (prediction,) = onnxruntime.InferenceSession("model.onnx").run(None, {"size": size})
    np.testing.assert_allclose(prediction, points[..., 0] + size, rtol=1e-4)
