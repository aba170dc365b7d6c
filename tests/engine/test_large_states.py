"""The blocked statevector plan, and what long jobs tell their user."""

import _thread
import signal
import threading
import time

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import PauliList, SparsePauliOp, Statevector, random_unitary

from qiskit_boolean_vqml import FastEstimator, LinearQNN, SwapNetwork
from qiskit_boolean_vqml._utils import progress
from qiskit_boolean_vqml._utils.compiled import threads
from qiskit_boolean_vqml.engine.batch import Batch
from qiskit_boolean_vqml.engine.plans.pauli import PauliPlan
from tests.engine.test_plans import assert_matches_qiskit


def deep_circuit(rng, width):
    inputs, weights = list(ParameterVector("x", 2)), list(ParameterVector("w", 3))
    circuit = QuantumCircuit(width)
    for qubit in range(width):
        circuit.u(inputs[qubit % 2] + 0.4, weights[qubit % 3], qubit, qubit)
    for _ in range(50):
        first, second, third = rng.choice(width - 1, 3, replace=False).tolist()
        weight, draw = weights[rng.integers(3)], rng.random()
        if draw < 0.8:
            (circuit.cx if draw < 0.4 else circuit.cz)(first, second)
        elif draw < 0.9:
            circuit.compose(
                SwapNetwork(2, 1).assign_parameters([weight]), [first, second], inplace=True
            )
        else:
            circuit.unitary(random_unitary(8, seed=rng), [first, second, third])
        circuit.rx(weight * inputs[0] + 0.5, first)
        circuit.ry(0.3 * weight**2, third)
    return circuit, inputs, weights


@pytest.mark.parametrize("seed", range(3))
def test_values_and_gradients_equal_qiskits(seed):
    rng, width = np.random.default_rng(seed), 14 + seed % 2
    labels = [rng.choice(list(letters), width) for letters in ["IXYZ"] * 4 + ["IIIZ"] * 8]
    paulis = PauliList(["".join(label) for label in [*labels, labels[0], "Y" * width]])
    model = deep_circuit(rng, width)
    assert_matches_qiskit(
        "blocked", *model, paulis, rng, outputs=1 + seed // 2, members=1 + seed % 2
    )


def deep_model(width=16, reps=12):
    ansatz = efficient_su2(width, reps=reps, entanglement="circular")
    return LinearQNN("qrac", ansatz, SparsePauliOp(["Z" * width, "XY" + "I" * (width - 2)]))


@pytest.mark.parametrize("num_rows", [1, 5])
def test_a_loss_is_the_same_on_any_number_of_threads(num_rows, monkeypatch):
    monkeypatch.setattr(threads, "_num_cores", lambda: 2)
    qnn, results = deep_model(), []
    X, weights = np.eye(num_rows, qnn.num_inputs, dtype=int), qnn.initial_weights(0)
    y = np.arange(num_rows) / 10
    assert qnn.simulation_cost(X, gradient=True).plans == ("blocked statevector",)
    for count in "12":
        monkeypatch.setenv("BOOLEAN_VQML_NUM_THREADS", count)
        results.append(np.append(*qnn.objective(X, y)(weights)))
    np.testing.assert_array_equal(*results)
    errors = qnn.forward(X, weights)[:, 0] - y
    gradient = 2 * errors @ qnn.backward(X, weights)[1][:, 0] / num_rows
    np.testing.assert_allclose(results[0], [np.mean(errors**2), *gradient], atol=1e-14)


def test_real_inputs_have_gradients():
    circuit, rng = efficient_su2(15, reps=8, entanglement="circular"), np.random.default_rng(0)
    inputs, others = circuit.parameters[:3], circuit.parameters[3:]
    observable = SparsePauliOp("Z" * 15)
    qnn = LinearQNN.from_circuit(circuit, inputs, others, observable, input_gradients=True)
    row, weights = rng.normal(size=(1, 3)), rng.normal(size=len(others))
    assert qnn.simulation_cost(row).plans == ("blocked statevector",)
    plus, minus = (qnn.forward(row + turn * np.eye(3), weights) for turn in (np.pi / 2, -np.pi / 2))
    np.testing.assert_allclose(qnn.backward(row, weights)[0][0].T, (plus - minus) / 2, atol=1e-14)


def test_many_paulis_share_one_state():
    rng, circuit = np.random.default_rng(0), efficient_su2(14, reps=4, entanglement="linear")
    labels = ["".join(label) for label in rng.choice(list("IXYZ"), (200, 14))]
    pub = circuit, SparsePauliOp(labels, rng.normal(size=200)), rng.normal(size=140)
    assert FastEstimator().simulation_cost([pub]).plans == ("blocked statevector",)
    expected = Statevector(circuit.assign_parameters(pub[2])).expectation_value(pub[1]).real
    assert FastEstimator().run([pub]).result()[0].data.evs == pytest.approx(expected, abs=1e-12)


def test_a_cost_is_known_without_running(monkeypatch):
    monkeypatch.delattr(Batch, "_launch")
    monkeypatch.setenv("BOOLEAN_VQML_NUM_THREADS", "1")
    qnn = deep_model(24)
    X = np.eye(6, qnn.num_inputs, dtype=int)
    values, gradient = qnn.simulation_cost(X), qnn.simulation_cost(X, gradient=True)
    assert values.memory_bytes == pytest.approx(16 * 2**24, rel=0.01)
    assert gradient.memory_bytes == pytest.approx(32 * 2**24, rel=0.01)
    assert (
        gradient.seconds > values.seconds == pytest.approx(3 * qnn.simulation_cost(X[:2]).seconds)
    )
    assert str(values).startswith("blocked statevector: about")
    with pytest.raises(ValueError, match="of memory"):
        deep_model(60).simulation_cost(np.zeros((1, 180), dtype=int))


def test_a_cost_does_not_wait_for_a_plan_that_is_slow_to_compile(monkeypatch):
    monkeypatch.delattr(PauliPlan, "_propagate")
    qnn = LinearQNN("qrac", efficient_su2(10, reps=10), SparsePauliOp("Z" * 10))
    X = np.random.default_rng(0).integers(2, size=(100_000, 30))
    assert qnn.simulation_cost(X, gradient=True).plans == ("operator",)


@pytest.mark.parametrize(("width", "num_rows"), [(16, 1), (16, 5), (9, 27)])
def test_only_a_long_job_shows_a_bar_and_it_fills(width, num_rows, monkeypatch, capsys):
    from tqdm import tqdm

    qnn, fractions = deep_model(width, 40), []
    X, weights = np.eye(num_rows, qnn.num_inputs, dtype=int), qnn.initial_weights(0)
    qnn.forward(X, weights)
    assert not capsys.readouterr().err
    close = tqdm.close
    monkeypatch.setattr(progress, "_LONG_SECONDS", 0.0)
    monkeypatch.setattr(
        tqdm, "close", lambda bar: (fractions.append(bar.n / bar.total), close(bar))
    )
    qnn.forward(X, weights)
    assert capsys.readouterr().err.count("Simulating (about") == 1
    assert fractions[0] == pytest.approx(1)


def test_ctrl_c_does_not_wait_for_a_long_kernel(request):
    # A process that a shell starts in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    release, finished, started = threading.Event(), [], []

    def task(index):
        started.append(index)
        assert threading.current_thread() is not threading.main_thread()
        _thread.interrupt_main()
        finished.append(release.wait(5))

    with pytest.raises(KeyboardInterrupt):
        threads.map_tasks(task, 3, max_threads=1, seconds=1000)
    assert not finished
    release.set()
    time.sleep(0.05)
    assert started == [0]
