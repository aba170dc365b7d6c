"""Real-valued inputs and their gradients, against Statevector and EstimatorQNN."""

import pickle

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2, real_amplitudes, zz_feature_map
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit_aer.noise import NoiseModel, amplitude_damping_error, depolarizing_error
from qiskit_aer.primitives import EstimatorV2
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_machine_learning.neural_networks import EffectiveDimension, EstimatorQNN

import qiskit_boolean_vqml as vqml
from qiskit_boolean_vqml import EnsembleQNN, FastEstimator, LinearQNN, TrainableObservable

x, w = ParameterVector("x", 3), ParameterVector("w", 4)
OBSERVABLES = [SparsePauliOp(["ZZI", "IXY"], [0.7, -0.4]), SparsePauliOp("YIZ")]
ROUTES = {"engine": None, "pubs": StatevectorEstimator()}


def awkward_circuit():
    """Every kind of angle: plain, polynomial, and formulas of inputs, weights or both."""
    circuit = QuantumCircuit(3)
    circuit.ry((w[0] * x[0]).sin(), 0)
    circuit.rx(x[1] * x[1] + 0.3, 1)
    circuit.ry(w[1] * x[2] + w[2], 2)
    circuit.cx(0, 1)
    circuit.rzz(2 * (np.pi - x[0]) * (np.pi - x[1]), 1, 2)
    circuit.cry((x[2] * w[3] + x[0]).arctan(), 2, 0)
    circuit.rx(w[1] * w[3], 1)
    circuit.u(x[1], w[2].cos(), w[0] * w[3] * x[0], 0)
    return circuit


def sample(rows, inputs=3, weights=4):
    rng = np.random.default_rng(rows)
    return rng.uniform(-1.5, 1.5, (rows, inputs)), rng.uniform(-2, 2, weights)


def exact(qnn):
    """Return the function that a QNN's circuits compute, through Statevector."""

    def function(X, weights):
        totals = np.zeros((len(X), qnn.num_outputs))
        for member in qnn.members:
            parameters = (*member.input_params, *member.weight_params)
            for row, total in zip(X, totals, strict=True):
                values = [*row[list(member.bits)], *weights[member.weight_slice]]
                binding = dict(zip(parameters, values, strict=True))
                state = Statevector(member.circuit.assign_parameters(binding))
                outputs = [state.expectation_value(each).real for each in member.observables]
                np.add.at(total, list(member.outputs), outputs)
        return totals

    return function


def differences(function, X, weights, step=1e-5):
    def central(change, count):
        columns = [
            (change(step * unit) - change(-step * unit)) / 2 / step for unit in np.eye(count)
        ]
        return np.stack(columns, axis=-1)

    by_inputs = central(lambda shift: function(X + shift, weights), X.shape[1])
    return by_inputs, central(lambda shift: function(X, weights + shift), len(weights))


def check_gradients(qnn, X, weights, function, bit_columns=()):
    values, (by_inputs, by_weights) = function(X, weights), differences(function, X, weights)
    by_inputs[..., list(bit_columns)] = 0
    np.testing.assert_allclose(qnn.forward(X, weights), values, atol=1e-10)
    for found, expected in zip(qnn.backward(X, weights), (by_inputs, by_weights), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)

    y = np.linspace(-1, 1, values.size).reshape(values.shape)
    objective, cotangent = qnn.objective(X, y), 2 * (values - y) / values.size
    loss, input_gradient, gradient = objective.with_input_gradient(weights)
    assert loss == pytest.approx(np.mean((values - y) ** 2))
    np.testing.assert_allclose(gradient, np.tensordot(cotangent, by_weights, 2), atol=1e-7)
    np.testing.assert_allclose(objective(weights)[1], gradient, atol=1e-10)
    expected = np.einsum("ro,roi->ri", cotangent, by_inputs)
    np.testing.assert_allclose(input_gradient, expected, atol=1e-7)


@pytest.mark.parametrize(("route", "rows"), [("engine", 3), ("engine", 37), ("pubs", 2)])
def test_any_angle_has_exact_values_and_gradients(route, rows):
    qnn = LinearQNN.from_circuit(awkward_circuit(), x, w, OBSERVABLES, input_gradients=True)
    check_gradients(qnn.on(ROUTES[route]), *sample(rows), exact(qnn))


@pytest.mark.parametrize("route", ROUTES)
def test_reals_beside_bits_in_an_ensemble(route):
    circuit = awkward_circuit()
    mixed = LinearQNN.from_circuit(circuit, x, w, OBSERVABLES, True, bit_params=[x[0]])
    bits = LinearQNN(circuit, None, OBSERVABLES, input_params=x)
    members = [mixed.with_bits([0, 2, 3]), mixed.with_bits([1, 3, 3]), bits.with_bits([0, 1, 0])]
    qnn = EnsembleQNN(members, outputs=[[0, 1], [1, 1], [1, 0]])
    X, weights = sample(2, 4, 12)
    X[:, :2] = [[0, 1], [1, 1]]
    assert qnn.real_columns == (2, 3)
    check_gradients(qnn.on(ROUTES[route]), X, weights, exact(qnn), bit_columns=(0, 1))
    with pytest.raises(ValueError, match="only 0 and 1 in column 1"):
        qnn.forward([0, 0.5, 0.5, 0.5], weights)


@pytest.mark.parametrize(("qubits", "reps", "entanglement"), [(24, 1, "linear"), (15, 4, "sca")])
def test_wide_circuits_have_input_gradients(qubits, reps, entanglement):
    features = efficient_su2(qubits, ["ry"], reps=0, parameter_prefix="x")
    ansatz = efficient_su2(qubits, entanglement=entanglement, reps=reps)
    observable = SparsePauliOp("X" * qubits if reps > 1 else "IIZ" * (qubits // 3))
    qnn = LinearQNN.from_circuit(
        features.compose(ansatz), features.parameters, ansatz.parameters, observable, True
    )
    X, weights = sample(1, qubits, qnn.num_weights)
    # Each input enters one rotation, so a quarter turn each way gives its derivative.
    up, down = (qnn.forward(X + sign * np.pi / 2 * np.eye(qubits), weights) for sign in (1, -1))
    assert np.abs(up - down).max() > 1e-6
    np.testing.assert_allclose(qnn.backward(X, weights)[0][0], (up - down).T / 2, atol=1e-12)


def test_gradients_under_noise_match_aer():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(amplitude_damping_error(0.1), "ry")
    noise.add_all_qubit_quantum_error(depolarizing_error(0.1, 2), "cx")
    qnn = LinearQNN.from_circuit(awkward_circuit(), x, w, OBSERVABLES, input_gradients=True)
    circuit = transpile(qnn.circuit, basis_gates=["ry", "u", "cx"], optimization_level=0)
    qnn = LinearQNN.from_circuit(circuit, x, w, OBSERVABLES, input_gradients=True)
    aer = EstimatorV2(
        options={"backend_options": {"noise_model": noise, "method": "density_matrix"}}
    )
    check_gradients(qnn.on(FastEstimator(noise_model=noise)), *sample(2), qnn.on(aer).forward)


def test_variance_is_that_of_the_observable():
    qnn = LinearQNN.from_circuit(awkward_circuit(), x, w)
    X, weights = sample(5)
    np.testing.assert_allclose(qnn.variance(X, weights), 1 - exact(qnn)(X, weights) ** 2)
    objective = qnn.objective(X, np.zeros(5), shots=3)
    expected = differences(lambda _, moved: np.array(objective.value(moved)), X, weights)[1]
    np.testing.assert_allclose(objective(weights)[1], expected, atol=1e-7)


def ported(**options):
    features, ansatz = zz_feature_map(2), real_amplitudes(2, reps=1)
    arguments = {
        "circuit": features.compose(ansatz),
        "input_params": features.parameters[::-1],
        "weight_params": ansatz.parameters[::-1],
        "default_precision": 0.0,
        **options,
    }
    return LinearQNN.from_circuit(**arguments), EstimatorQNN(**arguments)


@pytest.mark.parametrize("shape", [(2,), (3, 2), (2, 1, 2)])
@pytest.mark.parametrize("observables", [None, [SparsePauliOp("XI"), SparsePauliOp("ZY")]])
def test_results_and_shapes_are_those_of_estimator_qnn(shape, observables):
    ours, theirs = ported(observables=observables, input_gradients=True)
    X, weights = np.random.default_rng(0).normal(size=shape), sample(1)[1].reshape(2, 2)
    results = ((qnn.forward(X, weights), *qnn.backward(X, weights)) for qnn in (ours, theirs))
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10, strict=True)


def test_models_without_inputs_or_with_one_number():
    circuit = QuantumCircuit(1)
    circuit.ry(x[0], 0)
    as_weight = LinearQNN.from_circuit(circuit, weight_params=[x[0]])
    as_input = LinearQNN.from_circuit(circuit, [x[0]])
    for values in (as_weight.forward(None, [0.4]), as_input.forward(0.4, None)):
        np.testing.assert_allclose(values, [[np.cos(0.4)]])
    assert as_input.forward(np.empty((0, 1)), None).shape == (0, 1)


def test_effective_dimension_is_that_of_estimator_qnn():
    X, weights = sample(3, 2, (2, 4))
    found, expected = (
        EffectiveDimension(qnn, weights, X).get_effective_dimension(5000) for qnn in ported()
    )
    assert found == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("layout", [[2, 0, 1], [3, 1, 2]])
def test_a_transpiled_circuit_keeps_its_results(layout):
    circuit, (X, weights) = awkward_circuit(), sample(2)
    line = [[qubit, qubit + 1] for qubit in range(max(layout))]
    moved = transpile(circuit, basis_gates=["u", "cx"], coupling_map=line, initial_layout=layout)
    laid_out = [each.apply_layout(moved.layout) for each in OBSERVABLES]
    for given, logical in ((None, None), (laid_out, OBSERVABLES)):
        expected = LinearQNN.from_circuit(circuit, x, w, logical).forward(X, weights)
        found = LinearQNN.from_circuit(moved, x, w, given).forward(X, weights)
        np.testing.assert_allclose(found, expected, atol=1e-10)


def test_files_and_pickles_keep_reals_and_the_order_of_weights(tmp_path):
    qnn = LinearQNN.from_circuit(awkward_circuit(), x, w[::-1], None, True, bit_params=[x[1]])
    X, weights = sample(2)
    X[:, 1] = 0, 1
    vqml.save(qnn, tmp_path / "qnn.json", weights)
    for twin in (vqml.load(tmp_path / "qnn.json")[0], pickle.loads(pickle.dumps(qnn))):
        assert twin.real_columns == (0, 2)
        check_gradients(twin, X, weights, exact(qnn), bit_columns=[1])


def test_training_and_the_convex_fit_learn_a_sine():
    circuit = QuantumCircuit(1)
    circuit.ry(x[0], 0)
    ansatz = real_amplitudes(1, reps=0)
    qnn = LinearQNN(circuit, ansatz, TrainableObservable.diagonal(1), real_params=[x[0]])
    X = np.linspace(-3, 3, 30)[:, None]
    y = 2 * np.sin(X + 0.4) + 1
    trained, convex = (
        vqml.train(qnn, X, y, seed=0, validation=0.2),
        vqml.fit_convex(qnn, X, y, l2=0),
    )
    np.testing.assert_allclose(qnn.forward(X, trained.weights), y, atol=1e-3)
    np.testing.assert_allclose(convex.qnn.forward(X, convex.weights), y, atol=1e-3)


def test_what_needs_bits_says_so():
    qnn, weights = LinearQNN.from_circuit(awkward_circuit(), x, w), np.ones(4)
    for call in (
        lambda: qnn.spectrum(weights),
        lambda: qnn.coefficient(weights, [0]),
        lambda: vqml.expressivity(qnn),
        lambda: vqml.measured_spectrum(qnn, weights),
        lambda: vqml.unreachable_terms(qnn, np.eye(3), np.ones(3)),
        lambda: vqml.observable_weights(qnn, vqml.FourierSpectrum(3, {(0,): 1.0})),
    ):
        with pytest.raises(ValueError, match="inputs are all bits"):
            call()


def test_bad_arguments_are_named():
    circuit = awkward_circuit()
    with pytest.raises(ValueError, match=r"weight_params must list.*w\[3\]"):
        LinearQNN.from_circuit(circuit, x, w[:3])
    with pytest.raises(ValueError, match="bit_params must be among input_params"):
        LinearQNN.from_circuit(circuit, x, w, bit_params=[w[0]])
    with pytest.raises(ValueError, match="bits have no gradient"):
        LinearQNN(circuit, input_params=x, input_gradients=True)
    with pytest.raises(ValueError, match="from_circuit"):
        LinearQNN(circuit, None, OBSERVABLES, input_params=x).forward([0.5, 0, 0], np.ones(4))
    with pytest.raises(ValueError, match="finite"):
        LinearQNN.from_circuit(circuit, x, w).forward([np.nan, 0, 0], np.ones(4))


def test_a_circuit_that_fills_its_device_stays_on_its_qubits():
    backend, rng = FakeManilaV2(), np.random.default_rng(0)
    features, ansatz = zz_feature_map(5, 1, "linear"), real_amplitudes(5, reps=1)
    for layout in ([4, 3, 2, 1, 0], [0, 1, 2, 3, 4]):
        isa = transpile(features.compose(ansatz), backend, initial_layout=layout, seed_transpiler=0)
        arguments = {
            "circuit": isa,
            "input_params": features.parameters,
            "weight_params": ansatz.parameters,
            "observables": SparsePauliOp("IIIIZ").apply_layout(isa.layout),
            "estimator": FastEstimator.from_backend(backend),
            "default_precision": 0.0,
        }
        X, weights = rng.normal(size=(4, 5)), rng.normal(size=10)
        expected = EstimatorQNN(**arguments).forward(X, weights)
        found = LinearQNN.from_circuit(**arguments).forward(X, weights)
        np.testing.assert_allclose(found, expected, atol=1e-10)


def test_a_kernel_takes_a_feature_map_whose_global_phase_holds_inputs():
    features = transpile(zz_feature_map(3), basis_gates=["rz", "sx", "cx"])
    X = np.random.default_rng(0).random((3, 3))
    states = np.array([Statevector(features.assign_parameters(row)).data for row in X])
    found = vqml.FidelityKernel(features).on(FastEstimator())(X)
    np.testing.assert_allclose(found, np.abs(states.conj() @ states.T) ** 2, atol=1e-10)
