import numpy as np
import pytest

import flowop
from tests.surrogate.helpers import TIMES, TINY, create_nodes, generate_forced_trajectories, generate_pairs


@pytest.fixture(scope="session")
def plate_surrogate():
    return flowop.fit(*generate_pairs(create_nodes(9, 13)), model="flow", **TINY)


@pytest.fixture(scope="session")
def mixed_problem():
    """Channels first, a parameter, a logarithm, tiny units, a large offset and a scalar beside a field."""
    x, y = generate_pairs(create_nodes(9, 13), 60)
    inputs = {"mul": 1e-9 * np.stack([x, x**2], 1), "k": np.geomspace(0.01, 10, 60)}
    outputs = {"u": 1e5 + y * inputs["k"][:, None, None] ** 0.1, "peak": y.max((1, 2))}
    surrogate = flowop.fit(inputs, outputs, axes=["mul=scxy"], model="kernel-ridge", quiet=True)
    assert surrogate.state.normalizers["input"].log_transformed.any()
    return surrogate, inputs


@pytest.fixture(scope="session")
def forced_dynamics():
    u, forcing, rate = generate_forced_trajectories()
    return flowop.fit_trajectories(u, times=TIMES, forcing={"f": forcing}, parameters={"rate": rate}, **TINY)


@pytest.fixture(scope="session")
def history_dynamics():
    return flowop.fit_trajectories(generate_forced_trajectories()[0], times=TIMES, history=2, **TINY)
