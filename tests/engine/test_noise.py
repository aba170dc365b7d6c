import pickle

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import PauliList, SparseObservable, SparsePauliOp
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_aer import AerSimulator
from qiskit_aer import noise as aer
from qiskit_aer.primitives import EstimatorV2
from qiskit_ibm_runtime.fake_provider import FakeGuadalupeV2, FakeKolkataV2, FakeManilaV2

from qiskit_boolean_vqml import FastEstimator, LinearQNN, QRACEmbedding
from qiskit_boolean_vqml._utils.paulis import letters_of
from qiskit_boolean_vqml.engine.batch import Batch
from qiskit_boolean_vqml.engine.plans.light_cone import MeasuredTape
from qiskit_boolean_vqml.engine.plans.planner import planner_for
from tests.random_noise import (
    density_matrices,
    noisy_values,
    random_kraus,
    random_noise_model,
    random_noisy_circuit,
    read_out,
)


def random_paulis(rng, width, count=5):
    return PauliList(["".join(rng.choice(list("IXYZ"), width)) for _ in range(count)])


def values_on(estimator, circuit, observables):
    return estimator.run([(circuit, observables)]).result()[0].data.evs


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("name", ["operator", "sweep"])
def test_values_equal_aer_and_gradients_equal_parameter_shift(name, seed):
    rng, width = np.random.default_rng(seed), 1 + seed % 4
    model, paulis = random_noise_model(rng, width), random_paulis(rng, width)
    circuit, inputs, weights = random_noisy_circuit(rng, width, name == "sweep" and seed % 2)
    tape = FastEstimator(noise_model=model).read(circuit, inputs, weights)
    plan = getattr(planner_for(MeasuredTape.of(tape, letters_of(paulis), 1)), name).compiled()
    rows = rng.integers(0, 2, (2, width), dtype=np.uint8)
    batch = Batch(plan, rows[:, plan.cone.inputs])
    angles, coefficients = rng.normal(size=len(weights)), rng.normal(size=len(paulis))

    shifts = np.pi / 2 * np.vstack([0 * angles, np.eye(len(angles)), -np.eye(len(angles))])
    table = [[*row, *shifted] for shifted in angles + shifts for row in rows]
    exact = noisy_values(circuit, inputs + weights, table, paulis, model).reshape(-1, 2, 5)
    parameters, cotangent = np.append(angles, coefficients)[None], rng.normal(size=2)
    np.testing.assert_allclose(batch.values(parameters)[0, 0], exact[0] @ coefficients, atol=1e-7)
    plus, minus = np.split(exact[1:] @ coefficients @ cotangent, 2)
    expected = np.append((plus - minus) / 2, cotangent @ exact[0])
    np.testing.assert_allclose(batch.pullback(parameters, cotangent)[0], expected, atol=1e-7)


@pytest.mark.parametrize("name", ["cx", "ry"])
def test_a_fully_depolarising_channel_leaves_the_gradients_around_it_right(name):
    model = aer.NoiseModel()
    width = 1 + (name == "cx")
    model.add_quantum_error(aer.depolarizing_error(1, width), name, range(1, 1 + width))
    ansatz = efficient_su2(4, reps=2, entanglement="linear")
    observable = SparsePauliOp(["ZIII", "IIIZ", "XIIZ", "IZZI"])
    qnn = LinearQNN(QRACEmbedding(12), ansatz, observable)
    rows, weights = np.eye(12, dtype=int)[:2], qnn.initial_weights(0)
    options = {"backend_options": {"method": "density_matrix", "noise_model": model}}
    expected = qnn.on(EstimatorV2(options=options)).backward(rows, weights)[1]
    found = qnn.on(FastEstimator(noise_model=model)).backward(rows, weights)[1]
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize("seed", range(10))
def test_the_estimator_equals_aer_with_and_without_readout_error(seed):
    rng, width = np.random.default_rng(100 + seed), 2 + seed % 3
    model, paulis = random_noise_model(rng, width), random_paulis(rng, width)
    circuit, *_ = random_noisy_circuit(rng, width, reuploads=True)
    circuit = circuit.assign_parameters(rng.normal(size=circuit.num_parameters))
    (state,) = density_matrices(circuit, [], [[]], model)
    found = values_on(FastEstimator(noise_model=model), circuit, list(paulis))
    np.testing.assert_allclose(found, [state.expectation_value(p).real for p in paulis], atol=1e-7)

    outcomes = [SparseObservable(f"{index:0{width}b}") for index in range(2**width)]
    found = values_on(FastEstimator(noise_model=model, readout_error=True), circuit, outcomes)
    expected = read_out(state.probabilities(), model, range(width))
    np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize("device", [FakeManilaV2, FakeGuadalupeV2, FakeKolkataV2])
def test_a_backends_noise_is_what_aer_makes_of_it(device):
    backend, rng = device(), np.random.default_rng(0)
    logical = efficient_su2(3, reps=2, entanglement="linear")
    logical = logical.assign_parameters(rng.normal(size=logical.num_parameters))
    logical.delay(4000, 0)
    logical.reset(2)
    logical.delay(3, 1, "us")
    logical.cx(1, 2)
    circuit = transpile(logical, backend, seed_transpiler=0, scheduling_method="asap")
    qubits, paulis = circuit.layout.final_index_layout(), random_paulis(rng, 3, 12)
    model = aer.NoiseModel.from_backend(backend)
    (expected,) = noisy_values(circuit, [], [[]], paulis, model, qubits)
    laid_out = [pauli.apply_layout(circuit.layout) for pauli in paulis]
    assert np.abs(values_on(FastEstimator(), circuit, laid_out) - expected).max() > 1e-3
    estimators = [FastEstimator.from_backend(backend)]
    if backend.num_qubits < 10:
        simulator = AerSimulator.from_backend(backend)
        estimators += [FastEstimator(noise_model=model), FastEstimator.from_backend(simulator)]
    for estimator in [*estimators, pickle.loads(pickle.dumps(estimators[0]))]:
        np.testing.assert_allclose(values_on(estimator, circuit, laid_out), expected, atol=1e-7)


def test_a_hundred_noisy_qubits_match_a_small_window_on_aer():
    model = aer.NoiseModel()
    relaxation = aer.thermal_relaxation_error(1, 1.2, 0.02)
    model.add_all_qubit_quantum_error(relaxation, "ry")
    both = aer.depolarizing_error(0.02, 2).compose(relaxation.expand(relaxation))
    model.add_all_qubit_quantum_error(both, "cx")

    def first_z(width):
        ansatz = efficient_su2(width, reps=2, entanglement="pairwise")
        return LinearQNN(QRACEmbedding(3 * width), ansatz, SparsePauliOp("I" * (width - 1) + "Z"))

    wide, narrow = first_z(100).on(FastEstimator(noise_model=model)), first_z(6)
    weights, row = wide.initial_weights(0), np.random.default_rng(0).integers(0, 2, 300)
    values = [[*row[:18], *weights.reshape(6, 100)[:, :6].ravel()]]
    parameters = [*narrow.input_params, *narrow.weight_params]
    circuit = transpile(narrow.circuit, basis_gates=["ry", "rz", "cx"], optimization_level=0)
    expected = noisy_values(circuit, parameters, values, narrow.observables, model)
    np.testing.assert_allclose(wide.forward(row, weights), expected, atol=1e-7)


def test_a_noisy_circuit_that_is_too_large_names_its_size_and_aer():
    model = aer.NoiseModel()
    model.add_all_qubit_quantum_error(aer.depolarizing_error(0.01, 2), "cx")
    circuit = efficient_su2(22, reps=12, entanglement="circular")
    pub = circuit, "Z" * 22, np.random.default_rng(0).normal(size=circuit.num_parameters)
    with pytest.raises(ValueError, match=r"iB.*22 qubits.*Aer"):
        FastEstimator(noise_model=model).run([pub])


def test_gates_that_a_backend_lacks_are_not_taken_for_noiseless():
    circuit = QuantumCircuit(2)
    circuit.h(0)
    backend = FakeManilaV2()
    with pytest.raises(ValueError, match=r"no gate 'h'.*[Tt]ranspile"):
        FastEstimator.from_backend(backend).run([(circuit, "ZZ")])
    isa = generate_preset_pass_manager(backend=backend).run(circuit)
    z = SparsePauliOp("ZI").apply_layout(isa.layout)
    assert values_on(FastEstimator.from_backend(backend), isa, z) == pytest.approx(1)


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: FastEstimator(noise_model=FakeManilaV2()), TypeError, "from_backend"),
        (lambda: FastEstimator.from_backend("fake_fez"), TypeError, "FakeFez"),
    ],
)
def test_bad_noise_is_named(build, error, words):
    with pytest.raises(error, match=words):
        build()


def test_composite_gates_and_foreign_pass_managers_do_not_escape_a_backends_noise():
    estimator = FastEstimator.from_backend(FakeManilaV2())
    circuit, inner = QuantumCircuit(2), QuantumCircuit(2, name="block")
    inner.cx(0, 1)
    circuit.append(inner.to_gate(), [0, 1])
    with pytest.raises(ValueError, match="no gate 'block'"):
        values_on(estimator, circuit, "ZZ")
    qnn, manager = LinearQNN(QRACEmbedding(3)), generate_preset_pass_manager(basis_gates=["u"])
    with pytest.raises(ValueError, match="no gate 'u'"):
        qnn.on(estimator, pass_manager=manager).forward([0, 0, 0], [0, 1])
    untranspiled = qnn.on(FastEstimator(noise_model=aer.NoiseModel.from_backend(FakeManilaV2())))
    with pytest.raises(ValueError, match=r"No error.*pass_manager"):
        untranspiled.forward([0, 0, 0], [0, 1])
    plain, labelled = QuantumCircuit(1), QuantumCircuit(1)
    plain.x(0)
    labelled.x(0, label="mine")
    assert values_on(estimator, labelled, "Z") == values_on(estimator, plain, "Z") > -1


def test_lindblad_errors_pauli_gates_barriers_and_noisy_delays_are_as_on_aer():
    model, rng = aer.NoiseModel(), np.random.default_rng(0)
    model.add_all_qubit_quantum_error(aer.PauliLindbladError(["XI", "YZ"], [0.1, 0.2]), "cx")
    model.add_all_qubit_quantum_error(aer.depolarizing_error(0.3, 2), ["XY", "barrier"])
    model.add_all_qubit_quantum_error(aer.kraus_error(random_kraus(rng, 1).data), "delay")
    circuit = efficient_su2(2, reps=1).assign_parameters(rng.normal(size=8))
    circuit.pauli("XY", [0, 1])
    circuit.barrier()
    circuit.delay(10, [0, 1])
    paulis = random_paulis(rng, 2, 10)
    found = values_on(FastEstimator(noise_model=model), circuit, list(paulis))
    np.testing.assert_allclose(found, noisy_values(circuit, [], [[]], paulis, model)[0], atol=1e-7)
