from types import SimpleNamespace

import pytest

from qiskit_boolean_vqml.runtime import connection


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The time that pacing and retries see, which passes only when they wait."""
    clock = SimpleNamespace(now=0.0, pauses=[], monotonic=lambda: clock.now)

    def sleep(seconds):
        clock.pauses.append(seconds)
        clock.now += seconds

    clock.sleep = sleep
    monkeypatch.setattr(connection, "time", clock)
    return clock
