"""The primitives read a circuit once, and notice every edit."""

import pickle

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Gate, Parameter
from qiskit.circuit.library import RYGate, RZGate, UnitaryGate
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparseObservable, SparsePauliOp
from qiskit_aer import noise as aer

from qiskit_boolean_vqml import FastEstimator, FastSampler
from qiskit_boolean_vqml.engine import primitive


def example():
    circuit, custom = QuantumCircuit(2), Gate("custom", 1, [])
    custom.definition = QuantumCircuit(1)
    custom.definition.rx(0.3, 0)
    circuit.ry(Parameter("b"), 0)
    circuit.ry(0.4, 1)
    circuit.cx(0, 1)
    circuit.append(custom, [0], copy=False)
    circuit.append(UnitaryGate(RYGate(0.9).to_matrix()), [1], copy=False)
    circuit.rx(Parameter("c"), 1)
    return circuit, SparsePauliOp(["ZZ", "XI", "IY"], [1.0, 0.5, 0.25])


def value(estimator, *pub):
    return estimator.run([pub]).result()[0].data.evs


def replace(circuit, index, **changes):
    circuit.data[index] = circuit.data[index].replace(**changes)


EDITS = {
    "append": lambda circuit, _: circuit.h(0),
    "pop": lambda circuit, _: circuit.data.pop(2),
    "gate": lambda circuit, _: replace(circuit, 1, operation=RZGate(0.4)),
    "tiny angle": lambda circuit, _: replace(circuit, 1, operation=RYGate(0.4 + 5e-11)),
    "qubits": lambda circuit, _: replace(circuit, 2, qubits=circuit.qubits[::-1]),
    "order of parameters": lambda circuit, _: circuit.assign_parameters(
        {"c": Parameter("a")}, inplace=True
    ),
    "definition": lambda circuit, _: circuit.data[3].operation.definition.h(0),
    "matrix": lambda circuit, _: replace(circuit, 4, operation=UnitaryGate(np.eye(2))),
    "coefficient": lambda _, observable: observable.coeffs.__setitem__(0, 2.0),
    "letter": lambda _, observable: observable.paulis.x.__setitem__((0, 0), True),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_between_calls_is_seen(edit):
    estimator, pub = FastEstimator(), (*example(), [0.7, 1.3])
    before = value(estimator, *pub)
    EDITS[edit](*pub[:2])
    after = value(estimator, *pub)
    assert after != before
    assert after == pytest.approx(value(StatevectorEstimator(), *pub), abs=1e-14)


def test_a_loop_reads_its_circuit_once(monkeypatch):
    reads, read = [], primitive.read_circuit
    monkeypatch.setattr(primitive, "read_circuit", lambda *all: reads.append(1) or read(*all))
    estimator, (circuit, observable) = FastEstimator(), example()
    forms = observable, [observable, "ZI"], SparseObservable("0+"), {"XX": 2.0}
    for observables in forms * 2:
        for angles in np.random.default_rng(0).normal(size=(3, 2)):
            expected = value(FastEstimator(), circuit, observables, angles)
            reads.pop()
            np.testing.assert_array_equal(value(estimator, circuit, observables, angles), expected)
    assert len(reads) == 1
    copy = pickle.loads(pickle.dumps(estimator))
    assert value(copy, circuit, "ZZ", [1, 2]) == value(estimator, circuit, "ZZ", [1, 2])


def test_a_repeated_pub_is_still_checked():
    estimator, (circuit, observable) = FastEstimator(), example()
    value(estimator, circuit, observable, [1.0, 2.0])
    with pytest.raises(ValueError, match="parameter values"):
        value(estimator, circuit, observable, [1.0, np.nan])
    circuit.global_phase = Parameter("a")
    with pytest.raises(ValueError, match="inconsistent"):
        value(estimator, circuit, observable, [1.0, 2.0])


def test_a_new_label_changes_the_noise():
    model, circuit = aer.NoiseModel(), QuantumCircuit(1)
    model.add_all_qubit_quantum_error(aer.depolarizing_error(0.5, 1), "faulty")
    circuit.ry(0.0, 0)
    estimator = FastEstimator(noise_model=model)
    assert value(estimator, circuit, "Z") == 1
    replace(circuit, 0, operation=RYGate(0.0, label="faulty"))
    assert value(estimator, circuit, "Z") == pytest.approx(0.5)


def test_the_sampler_sees_a_moved_measurement():
    sampler, circuit = FastSampler(), QuantumCircuit(2, 1)
    circuit.x(0)
    circuit.measure(0, 0)
    for _ in range(2):
        assert sampler.run([circuit], shots=3).result()[0].data.c.get_counts() == {"1": 3}
    replace(circuit, 1, qubits=circuit.qubits[1:])
    assert sampler.run([circuit], shots=3).result()[0].data.c.get_counts() == {"0": 3}
