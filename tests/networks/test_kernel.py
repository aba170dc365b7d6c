import pickle

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import zz_feature_map
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.primitives import EstimatorV2 as AerEstimator
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from qiskit_boolean_vqml import (
    EnsembleQNN,
    FidelityKernel,
    LinearQNN,
    PackingEstimator,
    PhaseEmbedding,
    QRACEmbedding,
    RepeatedEmbedding,
)
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.library import default_ansatz
from qiskit_boolean_vqml.networks.kernels import counts as kernel_counts
from qiskit_boolean_vqml.networks.kernels import products as kernel_products


def by_statevector(circuit, X, Y):
    left, right = (
        np.array([Statevector(circuit.assign_parameters(row)).data for row in rows.astype(float)])
        for rows in (X, Y)
    )
    return np.abs(left @ right.conj().T) ** 2


def near_rows(count, num_bits, seed):
    """Rows that differ in few bits, so that wide kernels are not all zero."""
    base = np.random.default_rng(0).integers(2, size=num_bits)
    return base ^ (np.random.default_rng(seed).random((count, num_bits)) < min(0.5, 2 / num_bits))


def lopsided_product(num_qubits):
    """A product state whose fidelities do not depend on the XOR alone."""
    circuit, x = QuantumCircuit(num_qubits), ParameterVector("x", 2 * num_qubits)
    for qubit in range(num_qubits):
        circuit.ry(0.9 * x[2 * qubit] + 0.2, qubit)
        circuit.rx(1.3 * x[2 * qubit + 1] + x[0], qubit)
    return circuit


EMBEDDINGS = [
    PhaseEmbedding(3),
    QRACEmbedding(7),
    QRACEmbedding(20, alpha1=0.3, alpha2=2.0),
    RepeatedEmbedding(5, 2),
    RepeatedEmbedding(9, 1),
    zz_feature_map(3),
    lopsided_product(5),
]


@pytest.mark.parametrize("circuit", EMBEDDINGS, ids=lambda circuit: circuit.name)
def test_gram_matrices_equal_statevector_overlaps(circuit):
    X, Y = near_rows(9, circuit.num_parameters, 1), near_rows(5, circuit.num_parameters, 2)
    kernel = FidelityKernel(circuit)
    np.testing.assert_allclose(kernel(X, Y), by_statevector(circuit, X, Y), atol=1e-12)
    np.testing.assert_allclose(kernel(X), by_statevector(circuit, X, X), atol=1e-12)
    assert kernel(X[:0], Y).shape == (0, 5)


@pytest.mark.parametrize("num_bits", [25, 193, 400])
def test_wide_qrac_members_with_padding_and_repeated_columns(num_bits):
    columns = np.random.default_rng(0).integers(num_bits, size=(2, num_bits))
    member = LinearQNN(QRACEmbedding(num_bits))
    qnn = EnsembleQNN(member.with_bits(bits, num_bits) for bits in columns)
    X = near_rows(70, num_bits, 1).astype(np.int8)
    X[1], X[2] = 1 - X[0], X[0] ^ np.isin(np.arange(num_bits), columns[0, :3])
    starts = np.arange(0, num_bits, 3)
    expected = sum(
        (1 - np.add.reduceat((X[:, None] ^ X)[:, :, bits], starts, axis=2) / 3).prod(axis=2)
        for bits in columns
    )
    np.testing.assert_allclose(FidelityKernel(qnn)(X), expected, atol=0, rtol=1e-12)
    np.testing.assert_allclose(FidelityKernel(qnn)(X[:3], X), expected[:3], atol=0, rtol=1e-12)


@pytest.mark.parametrize(
    "circuit", [PhaseEmbedding(2), QRACEmbedding(8), QRACEmbedding(6, alpha1=0.3, alpha2=2.0)]
)
def test_many_small_members_on_many_rows_are_counted_by_their_parities(circuit, monkeypatch):
    monkeypatch.setattr(kernel_products, "_LISTING_COST", 0)
    monkeypatch.setattr(kernel_counts, "_WORDS_PER_LOOK_UP", 1000)
    rng, width = np.random.default_rng(0), circuit.num_parameters
    columns, X = rng.integers(30, size=(40, width)), rng.integers(2, size=(530, 30))
    table = by_statevector(circuit, cube(width), cube(width))
    patterns = X[:, columns] @ 2 ** np.arange(width)
    expected = sum(table[np.ix_(own, own)] for own in patterns.T)
    expected += (X[:, None] == X).all(axis=2)
    member = LinearQNN(circuit)
    members = [LinearQNN(PhaseEmbedding(30)), *(member.with_bits(bits) for bits in columns)]
    kernel = FidelityKernel(EnsembleQNN(members))
    np.testing.assert_allclose(kernel(X), expected, atol=1e-12)
    np.testing.assert_allclose(kernel(X[:5], X), expected[:5], atol=1e-12)


def test_wide_closed_forms_across_bands_and_blocks():
    X = near_rows(600, 99, 1)
    differing = (X[:, None].astype(np.int8) ^ X.astype(np.int8)).reshape(600, 600, 33, 3)
    qrac = (1 - differing.sum(axis=3, dtype=np.int8) / 3).prod(axis=2)
    np.testing.assert_allclose(FidelityKernel(QRACEmbedding(99))(X), qrac, atol=1e-13)
    equal = ~differing.any(axis=(2, 3))
    np.testing.assert_array_equal(FidelityKernel(PhaseEmbedding(99))(X, X[:70]), equal[:, :70])


@pytest.mark.parametrize("num_bits", [6, 40])
def test_an_ensemble_adds_its_members(num_bits):
    rng = np.random.default_rng(num_bits)
    circuits = [*EMBEDDINGS, *EMBEDDINGS[:2] * 6]
    columns = [rng.integers(num_bits, size=circuit.num_parameters) for circuit in circuits]
    members = [
        LinearQNN(circuit, default_ansatz(circuit.num_qubits, 0), bits=bits, num_inputs=num_bits)
        for circuit, bits in zip(circuits, columns, strict=True)
    ]
    X = near_rows(12, num_bits, 1)
    expected = sum(
        by_statevector(circuit, X[:, bits], X[:, bits])
        for circuit, bits in zip(circuits, columns, strict=True)
    )
    np.testing.assert_allclose(FidelityKernel(EnsembleQNN(members))(X), expected, atol=1e-12)


def test_a_trainable_embedding_uses_each_members_weights():
    circuit = RepeatedEmbedding(3, 2, blocks="trainable", reps=1)
    member = LinearQNN(circuit, default_ansatz(2, 0))
    qnn, X = EnsembleQNN([member, member]), cube(3)
    weights = qnn.initial_weights(0)
    expected = sum(
        by_statevector(
            circuit.assign_parameters(dict(zip(circuit.weight_params, own, strict=False))), X, X
        )
        for own in np.split(weights, 2)
    )
    np.testing.assert_allclose(FidelityKernel(qnn, weights=weights)(X), expected, atol=1e-12)
    with pytest.raises(ValueError, match="weights must be given"):
        FidelityKernel(qnn)(X)


@pytest.mark.parametrize("circuit", [PhaseEmbedding(4), QRACEmbedding(8), RepeatedEmbedding(4, 2)])
def test_it_equals_qiskit_machine_learning(circuit):
    kernels = pytest.importorskip("qiskit_machine_learning.kernels")
    X = near_rows(12, circuit.num_parameters, 3)
    expected = kernels.FidelityStatevectorKernel(feature_map=circuit).evaluate(X.astype(float))
    np.testing.assert_allclose(FidelityKernel(circuit).evaluate(X), expected, atol=1e-10)


@pytest.mark.parametrize("estimator", [StatevectorEstimator, AerEstimator])
def test_compute_uncompute_circuits_give_the_same(estimator):
    plain, entangled = LinearQNN(QRACEmbedding(4)), LinearQNN(RepeatedEmbedding(3, 2))
    members = [plain, plain.with_bits([4, 2, 0, 0]), entangled.with_bits([1, 4, 3])]
    kernel, X, Y = FidelityKernel(EnsembleQNN(members)), near_rows(6, 5, 1), near_rows(3, 5, 2)
    np.testing.assert_allclose(kernel.on(estimator())(X), kernel(X), atol=1e-10)
    np.testing.assert_allclose(kernel.on(estimator())(X, Y), kernel(X, Y), atol=1e-10)


def test_on_a_device_each_unordered_pair_runs_once_and_a_clone_keeps_the_device():
    device = PackingEstimator(AerSimulator(), seed=0)
    member = LinearQNN(QRACEmbedding(2))
    qnn = EnsembleQNN([member, LinearQNN(QRACEmbedding(2), default_ansatz(1), bits=[1, 2])])
    kernel, X = clone(FidelityKernel(qnn.on(device))), cube(3)
    pubs = kernel.pubs(X)
    assert [pub.shape for pub in pubs] == [(1, 6)]
    plan, gram = device.plan(pubs), kernel(X)
    assert device.usage == plan
    np.testing.assert_array_equal(gram, gram.T)
    np.testing.assert_allclose(gram, kernel.on(None)(X), atol=0.06)
    assert device.usage == plan


def test_scikit_learn_takes_it_as_a_callable_and_as_a_transformer():
    X = cube(6)[np.random.default_rng(0).permutation(64)]
    y = X[:, 0] ^ X[:, 4]
    kernel = FidelityKernel(QRACEmbedding(6))
    svc = GridSearchCV(SVC(kernel=kernel), {"C": [10, 100]}, cv=2).fit(X[:48], y[:48])
    assert pickle.loads(pickle.dumps(svc)).score(X[48:], y[48:]) == 1
    ridge = make_pipeline(kernel, KernelRidge(alpha=1e-9, kernel="precomputed"))
    np.testing.assert_allclose(clone(ridge).fit(X[:48], y[:48]).predict(X[48:]), y[48:], atol=1e-6)
    by_pair = KernelRidge(kernel=kernel).fit(X[:6], y[:6]).predict(X[6:9])
    whole = make_pipeline(kernel, KernelRidge(kernel="precomputed")).fit(X[:6], y[:6])
    np.testing.assert_allclose(by_pair, whole.predict(X[6:9]))


def test_replacing_a_parameter_takes_effect():
    kernel = FidelityKernel(QRACEmbedding(2))
    assert kernel([0, 0], [0, 1]) == pytest.approx(2 / 3)
    assert kernel.set_params(embedding_or_qnn=PhaseEmbedding(2))([0, 0], [0, 1]) == 0


def test_bad_input_and_oversized_requests_are_refused():
    kernel = FidelityKernel(QRACEmbedding(3))
    with pytest.raises(ValueError, match=r"Y must have shape \(rows, 3\)"):
        kernel(cube(3), cube(2))
    with pytest.raises(ValueError, match="X must hold only 0 and 1"):
        kernel([[0, 1, 2]])
    with pytest.raises(NotFittedError):
        kernel.transform(cube(3))
    with pytest.raises(TypeError, match="embedding_or_qnn must be"):
        FidelityKernel(3)(cube(3))
    with pytest.raises(ValueError, match="Gram matrix of 100,000 by 100,000"):
        kernel(np.zeros((100_000, 3), dtype=bool))
    wide = FidelityKernel(RepeatedEmbedding(80, 40))
    with pytest.raises(ValueError, match="3 states of 40 qubits"):
        wide(near_rows(3, 80, 0))
    with pytest.raises(ValueError, match="entangles its 40 qubits"):
        wide.on(StatevectorEstimator())(near_rows(3, 80, 0))
