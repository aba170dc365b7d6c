"""Each plan on real inputs, against Statevector."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import PauliList

from qiskit_boolean_vqml._utils.paulis import letters_of
from qiskit_boolean_vqml.engine.batch import batch_for
from qiskit_boolean_vqml.engine.cpu.program import APPLY_PHASES
from qiskit_boolean_vqml.engine.frontend.reader import read_circuit
from qiskit_boolean_vqml.engine.plans.light_cone import MeasuredTape
from qiskit_boolean_vqml.engine.plans.planner import planner_for
from tests.random_circuits import expectation_values, numerical_gradient, random_angle, random_model


def layered_model(seed):
    """Layers of diagonal gates, of inputs or of weights, between layers of other rotations."""
    rng = np.random.default_rng(seed)
    inputs, weights = list(ParameterVector("x", 3)), list(ParameterVector("w", 4))
    circuit = QuantumCircuit(4)
    for parameters in (inputs, weights, inputs + weights):
        for qubit in range(4):
            for axis in rng.choice(["rx", "ry", "rz"], rng.integers(1, 3), p=[0.3, 0.6, 0.1]):
                getattr(circuit, axis)(random_angle(rng, parameters) + 0.4, qubit)
            circuit.rz(random_angle(rng, parameters), qubit)
        for name in rng.choice(["rzz", "cx", "cz"], 6, p=[0.5, 0.25, 0.25]):
            angles = [random_angle(rng, parameters)] * int(name == "rzz")
            getattr(circuit, name)(*angles, *rng.choice(4, 2, replace=False).tolist())
    return circuit, inputs, weights, PauliList(["XYXY", "ZXYI"])


def check(name, circuit, inputs, weights, paulis):
    rng = np.random.default_rng(0)
    tape = read_circuit(circuit, inputs, weights, real_inputs=frozenset(range(len(inputs))))
    plan = getattr(planner_for(MeasuredTape.of(tape, letters_of(paulis), None)), name).compiled()
    rows, angles = rng.normal(size=(9, len(inputs))), rng.normal(size=(1, len(weights)))
    columns = rows[:, plan.cone.inputs]
    batch = batch_for(plan, columns)
    table = np.hstack([rows[-2:], angles.repeat(2, axis=0)])
    expected = expectation_values(circuit, [*inputs, *weights], table, paulis)
    np.testing.assert_allclose(batch.values(angles)[0].T[-2:], expected, atol=1e-10)

    cotangent = rng.normal(size=(1, len(paulis), len(rows)))
    by_weights = numerical_gradient(
        lambda moved: (batch.values(moved[None]) * cotangent).sum(), angles[0], 1e-4
    )
    np.testing.assert_allclose(batch.pullback(angles, cotangent)[0], by_weights, atol=1e-7)
    if plan.cone.has_reals:
        by_inputs = numerical_gradient(
            lambda shift: (batch_for(plan, columns + shift).values(angles) * cotangent).sum((0, 1)),
            np.zeros(columns.shape[1]),
            1e-4,
        )
        recording = batch.recording()
        np.testing.assert_allclose(recording.pullback(angles, cotangent)[0], by_weights, atol=1e-7)
        np.testing.assert_allclose(recording.by_columns[0], by_inputs, atol=1e-7)
    return plan


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", ["statevector", "sweep"])
def test_random_circuits(name, seed):
    check(name, *random_model(seed, product=False))


@pytest.mark.parametrize("seed", range(16))
def test_diagonal_layers_run_as_tables_of_phases(seed):
    plan = check("statevector", *layered_model(seed))
    assert APPLY_PHASES in plan.program.operations[:, 0]
