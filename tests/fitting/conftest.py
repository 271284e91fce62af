import itertools
import signal

import pytest

from flowop.fitting.checkpointing import manager


@pytest.fixture
def simulated_clock(monkeypatch):
    """A function that makes `time.perf_counter` advance by a fixed step at each call."""

    def install(step):
        ticks = itertools.count(step=step)
        monkeypatch.setattr("time.perf_counter", lambda: next(ticks))
        return ticks

    return install


@pytest.fixture
def checkpoint_every_step(monkeypatch):
    monkeypatch.setattr(manager, "CHECKPOINT_COST_RATIO", 0)
    monkeypatch.setattr(manager, "MAX_CHECKPOINT_INTERVAL", 0)


@pytest.fixture
def interrupt_at():
    """A function that returns a callback which sends SIGINT at its nth record."""

    def create_callback(record_number, signal_count=1):
        calls = itertools.count(1)

        def send_signals(record):
            for _ in range(signal_count if next(calls) == record_number else 0):
                signal.raise_signal(signal.SIGINT)

        return send_signals

    return create_callback
