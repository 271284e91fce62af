"""Float64 assertions for the tests of spaces, operators, flows and model modules."""

import pytest
import torch


@pytest.fixture(autouse=True)
def use_seeded_float64():
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def to_tensor(values):
    return torch.as_tensor(values, dtype=torch.float64)


def assert_close(actual, expected, tolerance=1e-12):
    """Compare in float64, after reshaping `expected` to the shape of `actual`."""
    actual = to_tensor(actual).detach()
    expected = to_tensor(expected).detach().reshape(actual.shape)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)
