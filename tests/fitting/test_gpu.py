"""What only a GPU can show. Where there is one, all the other tests run on it too."""

import numpy as np
import pytest
import torch

import flowop
from flowop.models.registry import MODEL_SPECS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def get_device_types(model):
    """Include the buffers: a kernel ridge model has no parameters."""
    return {values.device.type for values in model.model.state_dict().values()}


@pytest.mark.parametrize("name", MODEL_SPECS)
def test_a_gpu_fit_learns_and_predicts_the_same_on_the_cpu(darcy_pairs, antiderivative_pairs, name, tmp_path):
    x, y = antiderivative_pairs if MODEL_SPECS[name].is_recurrent else darcy_pairs
    model = flowop.fit(x, y, model=name, epochs=30, quiet=True)
    model.save(tmp_path / "model.safetensors")
    on_cpu = flowop.load(tmp_path, device="cpu")
    assert (get_device_types(model), get_device_types(on_cpu)) == ({"cuda"}, {"cpu"})
    assert model.evaluate(x, y)["relative_to_variation"] < 0.8
    np.testing.assert_allclose(on_cpu.predict(x), model.predict(x), rtol=0, atol=3e-3 * y.std())


@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda"), ("cuda", "cuda")])
def test_a_fit_resumes_on_another_device(antiderivative_pairs, interrupt_at, devices, tmp_path):
    options = {"model": "flow", "epochs": 10, "width": 8, "checkpoint": tmp_path, "resume": True, "quiet": True}
    stopped = flowop.fit(*antiderivative_pairs, device=devices[0], callback=interrupt_at(20), **options)
    records = []
    resumed = flowop.fit(*antiderivative_pairs, device=devices[1], callback=records.append, **options)
    assert get_device_types(resumed) == {devices[1]}
    assert records[0]["step"] > stopped.metrics["steps"]
    assert resumed.metrics["held_out"]["relative_l2"] < stopped.metrics["held_out"]["relative_l2"]
