import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from qiskit.circuit.library import efficient_su2

from qiskit_boolean_vqml import LinearQNN, QRACEmbedding
from qiskit_boolean_vqml._utils.compiled import threads


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setenv("BOOLEAN_VQML_NUM_THREADS", "2")
    monkeypatch.setattr(threads, "_num_cores", lambda: 2)


def large_step():
    qnn = LinearQNN(QRACEmbedding(30), efficient_su2(10, reps=3, entanglement="linear"))
    rng = np.random.default_rng(0)
    return qnn.objective(
        rng.integers(0, 2, (2000, 30)), rng.normal(size=2000)
    ), qnn.initial_weights(0)


def test_results_are_the_same_to_the_last_bit_on_any_number_of_threads(monkeypatch):
    objective, weights = large_step()
    points = [weights + step for step in range(8)]
    with ThreadPoolExecutor(4) as callers:
        together = list(callers.map(objective, points))
    monkeypatch.setenv("BOOLEAN_VQML_NUM_THREADS", "1")
    for point, (loss, gradient) in zip(points, together, strict=True):
        assert objective(point)[0] == loss
        np.testing.assert_array_equal(objective(point)[1], gradient)


def report_loss(queue):
    objective, weights = large_step()
    queue.put(objective(weights)[0])


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_runs_after_the_parent_has_used_its_threads():
    objective, weights = large_step()
    expected, context = objective(weights)[0], multiprocessing.get_context("fork")
    queue = context.Queue()
    context.Process(target=report_loss, args=(queue,), daemon=True).start()
    assert queue.get(timeout=120) == pytest.approx(expected, abs=1e-12)


def test_callers_share_the_cores():
    used = set()

    def task(_):
        used.add(threading.current_thread().name)
        time.sleep(0.005)

    with ThreadPoolExecutor(3, thread_name_prefix="caller") as callers:
        list(callers.map(lambda _: threads.map_tasks(task, 8), range(3)))
    assert 1 <= sum(not name.startswith("caller") for name in used) <= 2


def test_an_error_in_any_thread_reaches_the_caller():
    def task(index):
        time.sleep(0.002)
        if index == 5:
            raise KeyError(index)

    with pytest.raises(KeyError):
        threads.map_tasks(task, 10)


def test_a_new_process_runs_where_no_cache_can_be_written():
    # Permissions do not bind root, so the script makes every cache folder fail numba's own check.
    script = """
from numba.core import caching
def refuse(self): raise PermissionError("read-only")
caching._CacheLocator.ensure_cache_path = refuse
import numpy as np
from qiskit_boolean_vqml.engine.cpu.losses import Targets
print(Targets(0, np.ones((1, 2)), np.full(2, 0.5)).loss_and_cotangent(np.full((2, 1), 4.0))[0])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.strip() == "9.0", result.stderr
