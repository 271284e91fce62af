import shlex
import signal
from typing import NamedTuple

import numpy as np
import pytest

import flowop


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


@pytest.fixture(scope="session", autouse=True)
def enable_keyboard_interrupt():
    """A shell makes its background jobs ignore SIGINT."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def antiderivative_pairs():
    """120 smooth functions on 33 nodes, and their antiderivatives."""
    from flowop.problems import generate

    return generate("antiderivative", 120, resolution=33)


@pytest.fixture(scope="session")
def darcy_pairs():
    from flowop.problems import generate

    return generate("darcy", 120, resolution=17, solve_resolution=33)


@pytest.fixture(scope="session")
def flow_surrogate(antiderivative_pairs):
    return flowop.fit(*antiderivative_pairs, model="flow", epochs=25, width=16, depth=2, quiet=True)


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run_command(capsys, working_directory):
    """A function that runs the command line in this process, in an empty directory."""
    from flowop.cli import main

    def run(arguments):
        capsys.readouterr()
        exit_code = 0
        try:
            main(shlex.split(arguments))
        except SystemExit as error:
            exit_code = error.code
        return CommandResult(exit_code, *capsys.readouterr())

    return run


@pytest.fixture
def data_file(antiderivative_pairs, tmp_path):
    np.savez(tmp_path / "data.npz", x=antiderivative_pairs[0], y=antiderivative_pairs[1])
    return tmp_path / "data.npz"
