"""Kernels of real inputs and trainable feature maps, against qiskit-machine-learning."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import real_amplitudes, z_feature_map, zz_feature_map
from qiskit.primitives import StatevectorEstimator
from qiskit_machine_learning.algorithms import QSVC
from qiskit_machine_learning.kernels import (
    FidelityStatevectorKernel,
    TrainableFidelityStatevectorKernel,
)
from qiskit_machine_learning.kernels.algorithms import QuantumKernelTrainer
from qiskit_machine_learning.optimizers import COBYLA
from qiskit_machine_learning.utils.loss_functions import SVCLoss
from sklearn.base import clone

from qiskit_boolean_vqml import EnsembleQNN, FidelityKernel, LinearQNN, QRACEmbedding

X = np.random.default_rng(0).uniform(0, 2, (8, 3))
y = np.arange(8) % 2


def reference(circuit, left, right=None):
    return FidelityStatevectorKernel(feature_map=circuit, enforce_psd=False).evaluate(left, right)


def trainable_map():
    angles, circuit = ParameterVector("θ", 3), QuantumCircuit(3)
    for qubit, angle in enumerate(angles):
        circuit.ry(angle, qubit)
    return circuit.compose(zz_feature_map(3, reps=1)), angles


@pytest.mark.parametrize("estimator", [None, StatevectorEstimator()])
@pytest.mark.parametrize("circuit", [zz_feature_map(3), z_feature_map(3)])
def test_real_inputs_give_the_fidelities(circuit, estimator):
    kernel = FidelityKernel(circuit, estimator=estimator)
    for left, right in ((X[:4], None), (X[:2], X[1:4]), (X[:3] > 1, None), (X[:2] > 1, X[:2])):
        expected = reference(circuit, 1.0 * left, right)
        np.testing.assert_allclose(kernel(left, right), expected, atol=1e-10)


def test_a_wide_product_map_has_its_closed_form():
    circuit = z_feature_map(40, reps=1)
    circuit.cx(range(39), range(1, 40))
    rows = np.random.default_rng(0).uniform(0, 0.3, (5, 40))
    expected = (np.cos(rows[:, None] - rows) ** 2).prod(axis=2)
    np.testing.assert_allclose(FidelityKernel(circuit)(rows), expected)


@pytest.mark.parametrize("estimator", [None, StatevectorEstimator()])
def test_an_ensemble_adds_members_on_bits_and_on_reals(estimator):
    circuit, rows = zz_feature_map(2), X[:4].copy()
    rows[:, 0] = y[:4]
    members = [LinearQNN(QRACEmbedding(1)), LinearQNN.from_circuit(circuit, circuit.parameters)]
    kernel = FidelityKernel(EnsembleQNN([members[0], members[1].with_bits([2, 1])]).on(estimator))
    expected = reference(QRACEmbedding(1), rows[:, :1]) + reference(circuit, rows[:, [2, 1]])
    np.testing.assert_allclose(kernel(rows), expected, atol=1e-10)


def test_the_kernel_trainer_lowers_the_same_loss():
    circuit, angles = trainable_map()
    ours = FidelityKernel(circuit, weight_params=angles)
    theirs = TrainableFidelityStatevectorKernel(
        feature_map=circuit, training_parameters=angles, enforce_psd=False
    )
    start = [0.1, 0.5, 1.0]
    found = QuantumKernelTrainer(ours, optimizer=COBYLA(maxiter=8), initial_point=start).fit(X, y)
    assert found.optimal_value < SVCLoss().evaluate(start, theirs, X, y) - 1e-3
    # The SVM solver keeps its matrix in single precision.
    expected = SVCLoss().evaluate(found.optimal_point, theirs, X, y)
    assert found.optimal_value == pytest.approx(expected, abs=1e-5)
    np.testing.assert_allclose(clone(found.quantum_kernel)(X), theirs.evaluate(X), atol=1e-10)
    assert QSVC(quantum_kernel=ours).fit(X, y).predict(X).tolist() == (
        QSVC(quantum_kernel=theirs).fit(X, y).predict(X).tolist()
    )


def test_only_the_embeddings_weights_are_trained():
    embedding, rows = QRACEmbedding(2, trainable=True), X[:, :2] > 1
    member = LinearQNN(embedding, real_amplitudes(1))
    kernel = FidelityKernel(EnsembleQNN([member, member]))
    count = len(embedding.weight_params)
    assert len(set(kernel.training_parameters)) == kernel.num_training_parameters == 2 * count
    values = np.linspace(0, 2, 2 * count)
    kernel.assign_training_parameters(dict(zip(kernel.training_parameters, values, strict=True)))
    expected = sum(
        reference(
            embedding.assign_parameters(dict(zip(embedding.weight_params, part, strict=True))), rows
        )
        for part in values.reshape(2, -1)
    )
    np.testing.assert_allclose(kernel(rows), expected, atol=1e-10)


def test_bad_weights_are_named():
    circuit, angles = trainable_map()
    kernel = FidelityKernel(circuit, weight_params=angles)
    with pytest.raises(ValueError, match="weights must be given"):
        kernel(X)
    with pytest.raises(ValueError, match=r"parameter_values must have shape \(3,\)"):
        kernel.assign_training_parameters([1.0])
    with pytest.raises(ValueError, match="not among the kernel's training_parameters"):
        kernel.assign_training_parameters({circuit.parameters[0]: 1.0})
