import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit_algorithms.gradients import ReverseQGT

from qiskit_boolean_vqml import EnsembleQNN, JuntaQNN, LinearQNN, QRACEmbedding
from tests.random_circuits import numerical_gradient, random_model


def from_statevector(member, row, angles):
    def state(values):
        pairs = zip(member.input_params + member.weight_params, [*row, *values], strict=True)
        return Statevector(member.circuit.assign_parameters(dict(pairs), strict=False)).data

    derivatives = numerical_gradient(state, angles, 1e-4)
    overlaps = state(angles).conj() @ derivatives
    return 4 * (derivatives.conj().T @ derivatives - np.outer(overlaps.conj(), overlaps)).real


def test_an_ensembles_matrix_is_the_weighted_mean_of_reverse_qgt():
    member = LinearQNN(QRACEmbedding(6), efficient_su2(2, reps=1))
    qnn = EnsembleQNN([member.with_bits(range(start, start + 6), 7) for start in (0, 1)])
    X, weights = (
        np.random.default_rng(0).integers(0, 2, (4, 7))[[0, 1, 2, 0]],
        qnn.initial_weights(0),
    )
    expected = np.zeros((qnn.num_weights,) * 2)
    for placed in qnn.members:
        angles = slice(placed.weight_slice.start, placed.weight_slice.start + 8)
        values = [[*row[list(placed.bits)], *weights[angles]] for row in X]
        job = ReverseQGT().run([member.circuit] * 4, values, [list(member.weight_params)] * 4)
        expected[angles, angles] = 4 * np.average(job.result().qgts, 0, [1, 2, 3, 4]).real
    found = qnn.fisher_information(X, weights, sample_weight=[1, 2, 3, 4])
    np.testing.assert_allclose(found, expected, atol=1e-10)


def random_member(seed):
    circuit, inputs, _, paulis = random_model(seed, product=seed % 2)
    used = [parameter for parameter in inputs if circuit.has_parameter(parameter)]
    return LinearQNN(circuit, None, SparsePauliOp(paulis), input_params=used)


@pytest.mark.parametrize(
    "build",
    [
        *(lambda seed=seed: random_member(seed) for seed in range(12)),
        lambda: JuntaQNN(4, 2),
        lambda: LinearQNN(QRACEmbedding(4, trainable=True), efficient_su2(2, reps=1)),
    ],
)
def test_any_circuits_matrix_is_that_of_its_statevector(build):
    qnn, rng = build(), np.random.default_rng(0)
    (member,), weights = qnn.members, rng.normal(size=qnn.num_weights)
    row, count = rng.integers(0, 2, qnn.num_inputs), len(member.weight_params)
    expected = from_statevector(member, row[list(member.bits)].tolist(), weights[:count])
    found = qnn.fisher_information(row, weights)[:count, :count]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_mixed_state_is_refused():
    ansatz = QuantumCircuit(2).compose(efficient_su2(2))
    ansatz.reset(0)
    qnn = LinearQNN(QRACEmbedding(6), ansatz)
    with pytest.raises(ValueError, match="not pure"):
        qnn.fisher_information([0] * 6, qnn.initial_weights(0))
