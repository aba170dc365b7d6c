"""Work that goes through joblib gives the serial result in other processes."""

import joblib
import numpy as np
import pytest
from qiskit_algorithms.optimizers import SPSA

from qiskit_boolean_vqml import BooleanClassifier, LinearQNN, QRACEmbedding, learn_junta, train
from qiskit_boolean_vqml.library import default_ansatz

distributed = pytest.importorskip("distributed")

X = np.random.default_rng(0).integers(0, 2, (200, 9))
Y = X[:, 1] ^ X[:, 5]


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": True}
    # Even with no dashboard the scheduler serves HTTP, by default on a fixed port.
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(host="127.0.0.1", dashboard_address=None, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def on_cluster(client, call):
    """Return the result of ``call``, having checked that workers did some of it."""

    def finished_tasks():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    before = finished_tasks()
    with joblib.parallel_config(backend="dask"):
        result = call()
    assert finished_tasks() > before
    return result


@pytest.mark.parametrize("options", [{}, {"batch_size": 50}, {"optimizer": SPSA(maxiter=10)}])
def test_restarts(client, options):
    qnn = LinearQNN(QRACEmbedding(9), default_ansatz(3))

    def run():
        return train(qnn, X, Y, restarts=4, max_iter=80, validation=0.2, seed=3, **options)

    serial, spread = run(), on_cluster(client, run)
    assert spread.restart_losses == serial.restart_losses
    assert spread.history == serial.history
    np.testing.assert_array_equal(spread.weights, serial.weights)


def test_junta_search(client):
    def run():
        return learn_junta(X, Y, embedding="qrac", screening=False, restarts=5, seed=0)

    serial, spread = run(), on_cluster(client, run)
    assert spread.bits == serial.bits == (1, 5)
    assert spread.network_runs == serial.network_runs
    assert spread.validation_errors == serial.validation_errors


def test_validation_folds_of_an_estimator(client):
    def run():
        return BooleanClassifier(random_state=0, n_jobs=2).fit(X, Y | X[:, 7])

    with joblib.parallel_config(backend="sequential"):
        serial = run()
    np.testing.assert_array_equal(on_cluster(client, run).weights_, serial.weights_)


def test_a_callback_keeps_restarts_in_this_process(client):
    seen = []
    with joblib.parallel_config(backend="dask"):
        qnn = LinearQNN(QRACEmbedding(9), default_ansatz(3))
        train(qnn, X, Y, restarts=3, max_iter=2, seed=0, callback=lambda _, loss: seen.append(loss))
    assert len(seen) == 9
