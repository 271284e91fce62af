"""Categories, complex values, inputs on other grids, and outputs on a mesh's points and cells."""

import numpy as np
import pytest
import torch

import flowop
from tests.surrogate.helpers import TINY, assert_same, run_onnx

STIFFNESS = {"steel": 3.0, "wood": 1.0, "glass": 2.0}


def generate_mixed_arrays(sample_count, seed):
    """An affine map of a complex field, a profile along one of its axes, a coarser field and a category."""
    rng, x, y = np.random.default_rng(seed), np.linspace(0, 1, 9)[:, None], np.linspace(0, 1, 13)
    a, b, c, d = rng.normal(size=(4, sample_count, 1, 1))
    material = np.resize(list(STIFFNESS), sample_count)
    wave, profile, plane = (a + 1j * b) * np.exp(2j * x + y), c * np.cos(2 * y), d * (x + 2 * y)
    u = 1j * wave + profile + plane + np.vectorize(STIFFNESS.get)(material)[:, None, None]
    return {"wave": wave, "profile": profile[:, 0], "plane": plane[:, ::2, ::2], "material": material}, u


def test_categories_complex_values_and_embedded_inputs(tmp_path):
    axes = {"wave": "sxy", "profile": "sy", "plane": "sxy", "y": "sxy"}
    surrogate = flowop.fit(*generate_mixed_arrays(40, 0), axes=axes, model="ridge", quiet=True)
    inputs, truth = generate_mixed_arrays(4, 1)
    assert_same(surrogate.predict(inputs), truth, 1e-3)
    assert surrogate.evaluate(inputs, truth)["relative_l2"] < 1e-3
    assert all(bound.dtype == truth.dtype for bound in surrogate.interval(inputs))
    assert surrogate.unfamiliar(inputs | {"profile": 100 * inputs["profile"]}).all()

    (categories,) = (variable.categories for variable in surrogate.schema.variables if variable.categories)
    arrays = inputs | {
        "wave": np.stack([inputs["wave"].real, inputs["wave"].imag], -1),
        "material": (inputs["material"][:, None] == categories).astype(np.float32),
    }
    module, expected = surrogate.module(), np.stack([truth.real, truth.imag], -1)
    assert_same(module(*(torch.tensor(arrays[name]) for name in module.input_names)), expected, 1e-3)
    with pytest.raises(ValueError, match="view_as_real"):
        module(torch.tensor(inputs["wave"]), *module.example_inputs(4)[1:])

    pytest.importorskip("onnxscript")
    surrogate.export(tmp_path / "model.onnx")
    assert_same(run_onnx(tmp_path / "model.onnx", **arrays)["y"], expected, 1e-3)


def write_plate(path, length, column_count, load=None):
    mesh = pytest.importorskip("pyvista").ImageData(
        dimensions=(column_count, 4, 1), spacing=(length / (column_count - 1), 1 / 3, 1)
    )
    mesh = mesh.triangulate()
    if load is not None:
        mesh.point_data["u"] = load * length * mesh.points[:, 1]
        mesh.cell_data["p"] = load * mesh.cell_centers().points[:, 0]
    mesh.save(path)
    return mesh


@pytest.fixture(scope="module")
def plate_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plates")
    (directory / "cases").mkdir()
    designs = np.random.default_rng(0).uniform(1, 2, (12, 2))
    for index, (length, load) in enumerate(designs):
        write_plate(directory / f"cases/design_{index}.vtu", length, 6 + index % 3, load)
    np.savetxt(directory / "designs.csv", designs[:, 1], header="load", comments="")
    return [directory / "cases", directory / "designs.csv"], designs


@pytest.fixture(scope="module")
def mesh_surrogate(plate_files):
    return flowop.fit(flowop.load_dataset(plate_files[0], input="load", output=["u", "cell/p"]), model="flow", **TINY)


def test_one_mesh_with_several_parameter_rows_equals_a_batch_of_meshes(mesh_surrogate, plate_files, tmp_path):
    paths, designs = plate_files
    expected = mesh_surrogate.predict(flowop.load_dataset(paths, like=mesh_surrogate))
    mesh = write_plate(tmp_path / "new.vtu", designs[0, 0], 6)
    for loads in (designs[:1, 1], designs[:3, 1]):
        np.savetxt(tmp_path / "loads.csv", loads, header="load", comments="")
        dataset = flowop.load_dataset([tmp_path / "new.vtu", tmp_path / "loads.csv"], like=mesh_surrogate)
        actual = mesh_surrogate.predict(dataset)
        for name, count in (("u", mesh.n_points), ("cell/p", mesh.n_cells)):
            assert actual[name].shape == (len(loads), count)
            assert_same(actual[name][0], expected[name][0, :count], 1e-3)


def test_module_and_onnx_file_for_one_mesh_have_no_padding(mesh_surrogate, plate_files, tmp_path):
    dataset = flowop.load_dataset(plate_files[0], like=mesh_surrogate)
    padded, load = mesh_surrogate.predict(dataset), plate_files[1][:1, 1:]
    expected = {"u": padded["u"][:1, :24], "cell/p": padded["cell/p"][:1, :30]}
    assert all(np.isnan(padded[name][0]).any() and np.isfinite(expected[name]).all() for name in expected)
    for name, actual in mesh_surrogate.module(dataset=dataset)(torch.tensor(load)).items():
        assert_same(actual, expected[name], 1e-3)

    pytest.importorskip("onnxscript")
    mesh_surrogate.export(tmp_path / "model.onnx", dataset=dataset)
    for name, actual in run_onnx(tmp_path / "model.onnx", load=load).items():
        assert_same(actual, expected[name], 1e-3)
