import numpy as np
import pytest
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp

from qiskit_boolean_vqml import LinearQNN, PhaseEmbedding, QRACEmbedding, load, save, train
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.library import default_ansatz


@pytest.mark.parametrize(("bits_per_qubit", "offsets"), [(3, 24), (2, 20)])
def test_it_starts_from_the_fixed_code_and_runs_anywhere(bits_per_qubit, offsets, tmp_path):
    codes = [QRACEmbedding(5, bits_per_qubit=bits_per_qubit, trainable=t) for t in (False, True)]
    fixed, free = (LinearQNN(code, default_ansatz(code.num_qubits, 1)) for code in codes)
    X, start = cube(5), free.initial_weights(0)
    assert free.num_weights == fixed.num_weights + offsets
    np.testing.assert_allclose(
        free.forward(X, start), fixed.forward(X, start[offsets:]), atol=1e-12
    )
    weights = np.random.default_rng(0).normal(size=free.num_weights)
    save(free, tmp_path / "qnn.json", weights)
    expected = free.on(StatevectorEstimator()).backward(X[[7, 20]], weights)[1]
    for model in (free, load(tmp_path / "qnn.json")[0]):
        np.testing.assert_allclose(model.backward(X[[7, 20]], weights)[1], expected, atol=1e-10)


def test_each_pattern_has_its_own_state():
    qnn = LinearQNN(QRACEmbedding(3, trainable=True), observables=SparsePauliOp("Z"))
    offsets, X = np.random.default_rng(0).normal(size=16), cube(3)
    polar = np.arccos((-1.0) ** X[:, 2] / 3**0.5) + offsets[:8]
    np.testing.assert_allclose(qnn.forward(X, offsets)[:, 0], np.cos(polar), atol=1e-12)


def test_one_qubit_learns_the_parity_that_the_fixed_code_cannot():
    qnn, X = LinearQNN(QRACEmbedding(3, trainable=True)), cube(3)
    assert train(qnn, X, X.sum(axis=1) % 2, seed=0).loss < 1e-8


def test_parameters_composed_onto_the_fixed_code_are_still_bits():
    both = QRACEmbedding(3).compose(PhaseEmbedding(1, parameter_prefix="y"))
    assert LinearQNN(both).num_inputs == 4
