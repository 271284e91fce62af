import numpy as np
import pytest
import torch

TINY = {"epochs": 1, "width": 4, "depth": 1, "quiet": True}
CLOUD = np.random.default_rng(1).random((80, 2))
TIMES = 0.25 * np.arange(6)


def create_nodes(*shape):
    return np.stack(np.meshgrid(*(np.linspace(0, 1, size) for size in shape), indexing="ij"), -1)


def generate_pairs(points, sample_count=30):
    """Smooth inputs and a nonlinear function of them. The same samples at any points."""
    rng = np.random.default_rng(0)
    phases, amplitudes = points @ rng.normal(0, 3, (points.shape[-1], 4)), rng.normal(size=(sample_count, 4))
    x = np.einsum("sk,...k->s...", amplitudes, np.cos(phases + 1))
    return x, np.einsum("sk,...k->s...", np.tanh(amplitudes), np.sin(phases)) + 0.3 * x**2


def generate_forced_trajectories():
    u0, source = generate_pairs(create_nodes(17))
    rate = np.linspace(0.5, 2, len(u0))
    forcing = source[:, None] * np.cos(TIMES)[:, None]
    return u0[:, None] * np.exp(-rate[:, None, None] * TIMES[:, None]) + 0.1 * forcing.cumsum(1), forcing, rate


def compute_relative_error(prediction, truth):
    return np.linalg.norm(prediction - truth) / np.linalg.norm(truth)


def assert_same(actual, expected, tolerance=2e-5):
    """Assert the same shape, type and NaN pattern, and values within `tolerance` standard deviations."""
    actual = actual.detach().numpy() if isinstance(actual, torch.Tensor) else actual
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.nanstd(expected))


def run_onnx(path, **arrays):
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, arrays), strict=True))
