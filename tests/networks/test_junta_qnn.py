import itertools

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import real_amplitudes
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import Operator, SparsePauliOp, Statevector
from scipy.linalg import expm

from qiskit_boolean_vqml import JuntaQNN, TrainableObservable, load, save
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.library import make_embedding, swap_pairs

SWAP = np.eye(4)[[0, 2, 1, 3]]


@pytest.mark.parametrize(("n", "k"), [(2, 1), (4, 4), (5, 2), (6, 3), (7, 5)])
def test_every_subset_can_be_selected(n, k):
    qnn = JuntaQNN(n, k)
    assert qnn.num_swaps == k * (n - k)
    function = np.random.default_rng(n).normal(size=2**k)
    settings = {}
    for angles in itertools.product([0, np.pi], repeat=qnn.num_swaps):
        weights = np.concatenate([angles, function])
        settings[qnn.selected_qubits(weights)] = weights
    rows = cube(n)
    for subset in itertools.combinations(range(n), k):
        parities = (-1.0) ** (rows[:, subset] @ cube(k).T)
        np.testing.assert_allclose(
            qnn.forward(rows, settings[subset])[:, 0], parities @ function, atol=1e-10
        )


@pytest.mark.parametrize(("embedding", "num_bits"), [("phase", 4), ("qrac", 11)])
def test_values_match_exponentials_of_swap_and_weights_are_in_order(embedding, num_bits):
    rng = np.random.default_rng(0)
    ansatz = real_amplitudes(2, reps=1, parameter_prefix="a")  # sorts before the network's angles
    observable = SparsePauliOp(["XZ", "IY"], [0.7, -1.2])
    qnn = JuntaQNN(num_bits, 2, embedding=embedding, ansatz=ansatz, observables=observable)
    weights, rows = rng.uniform(-3, 3, 8), rng.integers(0, 2, (5, num_bits))
    for row, value in zip(rows, qnn.forward(rows, weights)[:, 0], strict=True):
        state = Statevector(make_embedding(embedding, num_bits).assign_parameters(row))
        for beta, pair in zip(weights[:4], swap_pairs(4, 2), strict=True):
            state = state.evolve(Operator(expm(-0.5j * beta * SWAP)), list(pair))
        state = state.evolve(ansatz.assign_parameters(weights[4:]), [0, 1])
        assert value == pytest.approx(state.expectation_value(observable, [0, 1]).real)


class CountingEstimator(StatevectorEstimator):
    bindings = 0

    def _run_pub(self, pub):
        self.bindings += pub.parameter_values.size
        return super()._run_pub(pub)


@pytest.mark.parametrize(("embedding", "num_bits"), [("phase", 4), ("qrac", 9)])
def test_an_estimator_shifts_each_shared_angle_twice_and_exactly(embedding, num_bits):
    qnn, estimator = JuntaQNN(num_bits, 2, embedding=embedding), CountingEstimator()
    rng = np.random.default_rng(1)
    weights, row = rng.uniform(-3, 3, qnn.num_weights), [[0, 1, 1, 0, 1, 0, 0, 1, 1][:num_bits]]
    differences = [
        (qnn.forward(row, weights + step) - qnn.forward(row, weights - step)).item() / 2e-6
        for step in 1e-6 * np.eye(qnn.num_weights)
    ]
    for model in (qnn, qnn.on(estimator)):
        np.testing.assert_allclose(model.backward(row, weights)[1].ravel(), differences, atol=1e-7)
    assert estimator.bindings <= 2 + 2 * np.count_nonzero(~qnn.observable_mask)


def test_the_start_gives_every_qubit_a_similar_chance():
    qnn = JuntaQNN(32, 3)
    chances = np.mean([qnn.selection_probabilities(qnn.initial_weights(s)) for s in range(20)], 0)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    np.testing.assert_allclose(chances.sum(axis=0)[:-2], 3 / 32, rtol=0.2)  # two miss early passes


def test_a_model_file_keeps_the_function(tmp_path):
    qnn = JuntaQNN(12, 2, embedding="qrac", observables=TrainableObservable.diagonal(2, 3))
    weights, rows = qnn.initial_weights(0), cube(12)[::400]
    save(qnn, tmp_path / "junta.json", weights)
    loaded, loaded_weights = load(tmp_path / "junta.json")
    np.testing.assert_allclose(loaded.forward(rows, loaded_weights), qnn.forward(rows, weights))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must be at least 1"),
        ({"k": 7}, "k must be between 1 and 6"),
        ({"k": 3, "embedding": "qrac"}, "k must be between 1 and 2"),
        ({"k": 2, "ansatz": QuantumCircuit(6)}, "ansatz must be a circuit on the k=2"),
        ({"k": 2, "observables": SparsePauliOp("ZZZ")}, "observables must act on the k=2"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        JuntaQNN(6, **options)
