import pytest

import flowop


@pytest.fixture(autouse=True)
def skip_report(request, monkeypatch):
    """Replace the report, which costs more than a small fit, unless the test uses `real_report`."""
    if "real_report" not in request.fixturenames:
        page = "<!doctype html><title>flowop report</title>"
        monkeypatch.setattr("flowop.report.write_report", lambda model, path, *_, **__: path.write_text(page))


@pytest.fixture
def real_report():
    """Makes the commands write their actual report."""


@pytest.fixture(scope="session")
def ridge_surrogate(antiderivative_pairs):
    return flowop.fit(*antiderivative_pairs, model="ridge", quiet=True)


@pytest.fixture
def saved_run(ridge_surrogate, working_directory):
    """The directory `run`, with a model of `data_file`."""
    ridge_surrogate.save("run/model.safetensors")
    return working_directory / "run"
