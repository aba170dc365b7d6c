import math

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import AnnotatedOperation, InverseModifier, Parameter, ParameterVector
from qiskit.circuit.library import (
    HamiltonianGate,
    HGate,
    PauliEvolutionGate,
    PermutationGate,
    RVGate,
    RYGate,
    efficient_su2,
    real_amplitudes,
    zz_feature_map,
)
from qiskit.primitives import StatevectorEstimator
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparseObservable, SparsePauliOp, random_pauli_list
from qiskit.transpiler import CouplingMap
from qiskit_algorithms import VQE
from qiskit_algorithms.gradients import ParamShiftEstimatorGradient
from qiskit_algorithms.optimizers import SLSQP
from qiskit_machine_learning.neural_networks import EstimatorQNN

from qiskit_boolean_vqml import FastEstimator
from qiskit_boolean_vqml.engine import expectations
from tests.random_circuits import random_model

SHAPES = [
    ((), ()),
    ((3,), ()),
    ((), (4,)),
    ((3,), (3,)),
    ((2, 1), (3,)),
    ((2,), (3, 1)),
    ((2, 1, 2), (3, 1)),
    ((1,), (1, 1)),
    ((), (0,)),
]


def random_observables(rng, width, shape):
    result = np.empty(shape, dtype=object)
    for index in np.ndindex(shape):
        paulis = random_pauli_list(width, rng.integers(1, 4), seed=rng, phase=False)
        result[index] = SparsePauliOp(paulis, rng.normal(size=len(paulis)))
    return result.tolist()


def assert_equals_qiskit(pubs):
    ours, qiskits = (one.run(pubs).result() for one in (FastEstimator(), StatevectorEstimator()))
    assert len(ours) == len(qiskits)
    for found, expected in zip(ours, qiskits, strict=True):
        assert found.data.shape == found.data.evs.shape == expected.data.evs.shape
        np.testing.assert_allclose(found.data.evs, expected.data.evs, atol=1e-10, rtol=0)
        np.testing.assert_array_equal(found.data.stds, expected.data.stds)
        assert found.metadata == expected.metadata


@pytest.mark.parametrize("seed", range(12))
def test_random_pubs_of_every_shape(seed):
    rng, pubs = np.random.default_rng(seed), []
    circuits = [random_model(seed + offset, product=False)[0] for offset in (0, 100)]
    for observable_shape, value_shape in SHAPES:
        circuit = circuits[rng.integers(2)]
        observables = random_observables(rng, circuit.num_qubits, observable_shape)
        pubs.append((circuit, observables, rng.normal(size=(*value_shape, circuit.num_parameters))))
    assert_equals_qiskit(pubs)
    assert_equals_qiskit(pubs[seed % len(pubs) :][:1])


def test_every_way_to_write_a_pub():
    angle, circuit, fixed = Parameter("t"), QuantumCircuit(2), QuantumCircuit(2)
    circuit.ry(angle, 0)
    circuit.cx(0, 1)
    fixed.h(1)
    assert_equals_qiskit(
        [
            (fixed, "XI"),
            (fixed, ["II", {"XZ": 2.0}]),
            (circuit, "ZI", [0.3]),
            (circuit, "ZI", [0.4]),
            (circuit, "ZI", [0.3, 0.4]),
            (circuit, "ZI", np.array([[0.5], [0.4]])),
            (circuit, "XX", {angle: [0.1, 0.2, 0.3]}),
            (circuit, "XX", {"t": 0.7}),
        ]
    )
    (result,) = FastEstimator().run([(circuit, SparseObservable("11"), [1.0])]).result()
    assert result.data.evs == pytest.approx(np.sin(0.5) ** 2)


@pytest.mark.parametrize(
    "make_gate",
    [
        lambda t: PauliEvolutionGate(SparsePauliOp(["IXI", "IZY"], [1, 0.7]), t),
        lambda t: PauliEvolutionGate([SparsePauliOp("ZZZZZZZ"), SparsePauliOp("XXIIIII")], t),
        lambda t: PauliEvolutionGate(SparseObservable("1+"), t),
        lambda t: HamiltonianGate(SparsePauliOp(["XI", "ZZ"]).to_matrix(), t),
        lambda t: RVGate(t, 0.2, 0.3),
        lambda t: RYGate(t * t / t),
        lambda t: RYGate(t * 2.0**70),
        lambda t: RYGate(t).control(2, annotated=True),
        lambda t: AnnotatedOperation(
            PauliEvolutionGate(SparsePauliOp(["XI", "ZZ"]), t), InverseModifier()
        ),
        lambda t: HGate().control(6, ctrl_state=5, annotated=True),
        lambda t: PermutationGate([3, 0, 6, 1, 2, 5, 4]),
    ],
)
def test_library_gates_mean_what_they_mean_to_qiskit(make_gate):
    rng, gate = np.random.default_rng(0), make_gate(Parameter("t"))
    circuit = efficient_su2(7, reps=1)
    circuit.assign_parameters(rng.normal(size=28), inplace=True)
    circuit.append(gate, range(gate.num_qubits))
    values = rng.normal(size=(2, circuit.num_parameters))
    observables = [["XYZIIXZ"], ["IIIIZXY"], ["IIIIIIZ"]]
    assert_equals_qiskit(
        [(circuit, observables, values), (circuit.assign_parameters(values[0]), observables)]
    )


def test_a_long_product_in_an_angle_keeps_its_digits():
    circuit, rng = QuantumCircuit(1), np.random.default_rng(0)
    circuit.ry(math.prod(np.pi - one for one in ParameterVector("x", 11)), 0)
    assert_equals_qiskit([(circuit, "X", np.pi + rng.normal(size=(20, 11)))])


def test_zipped_observables_and_large_tables_are_split(monkeypatch):
    monkeypatch.setattr(expectations, "_FEW_PAULIS", 4)
    monkeypatch.setattr(expectations, "_MAX_TABLE_ENTRIES", 16)
    rng, circuit = np.random.default_rng(0), efficient_su2(4, reps=1)
    values = rng.normal(size=(30, 16))
    assert_equals_qiskit([(circuit, random_observables(rng, 4, (30,)), values)])


def test_a_circuit_edited_between_calls_is_read_again():
    circuit, estimator = QuantumCircuit(1), FastEstimator()
    before = estimator.run([(circuit, "Z")]).result()[0].data.evs
    circuit.x(0)
    assert (before, estimator.run([(circuit, "Z")]).result()[0].data.evs) == pytest.approx((1, -1))


def test_idle_qubits_of_a_wide_device_cost_nothing():
    circuit, observable = efficient_su2(5, reps=2, entanglement="full"), SparsePauliOp("ZXIYZ")
    backend = GenericBackendV2(115, coupling_map=CouplingMap.from_heavy_hex(7), seed=1)
    placed = transpile(circuit, backend, optimization_level=1, seed_transpiler=1)
    values = np.random.default_rng(0).normal(size=(5, 30))
    (found,) = (
        FastEstimator().run([(placed, observable.apply_layout(placed.layout), values)]).result()
    )
    (expected,) = StatevectorEstimator().run([(circuit, observable, values)]).result()
    np.testing.assert_allclose(found.data.evs, expected.data.evs, atol=1e-10)


def test_noise_is_fresh_for_every_pub_and_call_and_repeats_with_the_seed():
    pubs = [(QuantumCircuit(1), ["Z"] * 1000)] * 2

    def samples(estimator):
        results = [one for _ in range(2) for one in estimator.run(pubs, precision=0.1).result()]
        assert all((one.data.stds == 0.1).all() for one in results)
        return np.array([one.data.evs for one in results])

    first = samples(FastEstimator(seed=5))
    np.testing.assert_array_equal(first, samples(FastEstimator(seed=5)))
    assert len(np.unique(first)) == first.size
    assert (first.mean(), first.std()) == pytest.approx((1, 0.1), abs=0.006)


def test_bad_pubs_are_refused():
    circuit = real_amplitudes(2, reps=1)
    with pytest.raises(ValueError, match="parameter values must be finite"):
        FastEstimator().run([(circuit, "ZZ", [0.0] * 4), (circuit, "ZZ", [np.nan] * 4)])
    with pytest.raises(ValueError, match="'measure'"):
        FastEstimator().run([(circuit.measure_all(inplace=False), "ZZ", [0.0] * 4)])


def test_it_drops_into_estimator_qnn():
    features, ansatz = zz_feature_map(2), real_amplitudes(2, reps=1)
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(size=(3, 2)), rng.normal(size=4)
    ours, qiskits = (
        EstimatorQNN(
            circuit=features.compose(ansatz),
            observables=[SparsePauliOp("ZZ"), SparsePauliOp("XI")],
            input_params=features.parameters,
            weight_params=ansatz.parameters,
            estimator=estimator,
            default_precision=0.0,
        )
        for estimator in (FastEstimator(), StatevectorEstimator())
    )
    np.testing.assert_allclose(
        ours.forward(rows, weights), qiskits.forward(rows, weights), atol=1e-10
    )
    np.testing.assert_allclose(
        ours.backward(rows, weights)[1], qiskits.backward(rows, weights)[1], atol=1e-10
    )


def test_it_drops_into_vqe():
    hamiltonian, estimator = SparsePauliOp(["ZZ", "XI", "IX"], [1.0, 0.7, 0.4]), FastEstimator()
    gradient = ParamShiftEstimatorGradient(estimator)
    vqe = VQE(
        estimator, real_amplitudes(2), SLSQP(), gradient=gradient, initial_point=np.arange(8.0)
    )
    lowest = np.linalg.eigvalsh(hamiltonian.to_matrix())[0]
    assert vqe.compute_minimum_eigenvalue(hamiltonian).eigenvalue == pytest.approx(lowest, abs=1e-5)
