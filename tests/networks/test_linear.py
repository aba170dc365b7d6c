import pickle

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Gate, Parameter, ParameterVector
from qiskit.circuit.library import (
    MCXGate,
    PauliEvolutionGate,
    PermutationGate,
    RYGate,
    StatePreparation,
    efficient_su2,
    n_local,
)
from qiskit.quantum_info import SparsePauliOp, random_clifford
from qiskit.transpiler import CouplingMap
from qiskit_machine_learning.algorithms import NeuralNetworkRegressor
from qiskit_machine_learning.optimizers import SLSQP

from qiskit_boolean_vqml import LinearQNN, PhaseEmbedding, QRACEmbedding, TrainableObservable
from qiskit_boolean_vqml._utils.bits import cube
from tests.random_circuits import expectation_values, numerical_gradient


def small_model(observables=None, **options):
    return LinearQNN(QRACEmbedding(6), efficient_su2(2, reps=1), observables, **options)


def by_qiskit(qnn, rows, weights, operators):
    angles = np.tile(weights[: len(qnn.weight_params)], (len(rows), 1))
    table = np.hstack([rows[:, qnn.bits], angles])
    return expectation_values(qnn.circuit, qnn.input_params + qnn.weight_params, table, operators)


@pytest.mark.parametrize("num_rows", [3, 70])
def test_trainable_outputs_on_chosen_columns_equal_qiskits(num_rows):
    observable = TrainableObservable(["ZI", "XY", "II", "ZI"], num_outputs=3)
    qnn = small_model(observable, bits=[7, 0, 3, 3, 1, 5], num_inputs=9)
    rng = np.random.default_rng(0)
    rows, weights = rng.integers(0, 2, (num_rows, 9)), rng.normal(size=8 + 12)
    expected = by_qiskit(qnn, rows, weights, observable.operators(weights[8:]))
    np.testing.assert_allclose(qnn.forward(rows, weights), expected, atol=1e-10)
    by_input, jacobian = qnn.backward(rows, weights)
    assert by_input is None
    numerical = numerical_gradient(lambda point: qnn.forward(rows, point), weights)
    np.testing.assert_allclose(jacobian, numerical, atol=1e-9)


def test_fixed_observables_keep_tiny_zero_and_repeated_terms():
    operators = [SparsePauliOp(["ZZ", "XI", "ZZ"], [1e-13, 2e-13, 1e-13]), SparsePauliOp("YY", 0)]
    qnn = small_model(operators)
    weights = qnn.initial_weights(1)
    expected = by_qiskit(qnn, cube(6), weights, operators)
    np.testing.assert_allclose(qnn.forward(cube(6), weights), expected, atol=1e-25)


@pytest.mark.parametrize("num_rows", [0, 1, 2])
def test_shapes_hold_for_few_rows(num_rows):
    qnn = small_model([SparsePauliOp("ZZ"), SparsePauliOp("II")])
    rows, weights = np.ones((num_rows, 6)), qnn.initial_weights(0)
    assert qnn.forward(rows, weights).shape == (num_rows, 2)
    assert qnn.backward(rows, weights)[1].shape == (num_rows, 2, 8)


@pytest.mark.parametrize("names", [("x", "w"), ("z", "a"), ("θ", "θ")])
def test_parameter_names_change_nothing(names):
    embedding, ansatz = QRACEmbedding(12), efficient_su2(4, reps=1)
    original = LinearQNN(embedding, ansatz)
    renamed = LinearQNN(
        embedding.assign_parameters(ParameterVector(names[0], 12)),
        ansatz.assign_parameters(ParameterVector(names[1], 16)),
    )
    rows, weights = np.random.default_rng(0).integers(0, 2, (9, 12)), original.initial_weights(0)
    np.testing.assert_array_equal(renamed.forward(rows, weights), original.forward(rows, weights))


def test_weights_come_in_the_order_embedding_ansatz_observable():
    bit, scale, angle = Parameter("m"), Parameter("z"), Parameter("a")
    embedding, ansatz = QuantumCircuit(1), QuantumCircuit(1)
    embedding.ry(scale * bit, 0)
    ansatz.ry(angle, 0)
    qnn = LinearQNN(embedding, ansatz, input_params=[bit])
    expected = 5 + 7 * np.cos([0.3, 2.3])
    np.testing.assert_allclose(qnn.forward([[0], [1]], [2.0, 0.3, 5, 7])[:, 0], expected)


@pytest.mark.parametrize(
    "form",
    [
        lambda x, a, b: abs(a - 1) * b,
        lambda x, a, b: a**b + 2**a,
        lambda x, a, b: (a * x + b).tan() / (1 + b * b),
        lambda x, a, b: (a / 2).arcsin() + (b / 2).arccos() * (x + 1).log(),
        lambda x, a, b: (a * b).arctan() * (x - 0.5).sign(),
        lambda x, a, b: a * a * a + b.cos() ** 2 + 1 / a,
    ],
)
def test_any_expression_has_the_right_value_and_slope(form):
    x, a, b = map(Parameter, "xab")
    circuit = QuantumCircuit(1)
    circuit.rx(x, 0)
    circuit.ry(form(x, a, b), 0)
    qnn = LinearQNN(circuit, observables=SparsePauliOp("X"), input_params=[x])
    rows, weights = cube(1), np.array([0.6, 0.4])
    expected = by_qiskit(qnn, rows, weights, [SparsePauliOp("X")])
    np.testing.assert_allclose(qnn.forward(rows, weights), expected, atol=1e-12)
    numerical = numerical_gradient(lambda point: qnn.forward(rows, point), weights, 1e-4)
    np.testing.assert_allclose(qnn.backward(rows, weights)[1], numerical, atol=1e-8)


def test_composite_instructions_equal_qiskits():
    weight, ansatz, impostor = Parameter("w"), QuantumCircuit(4), QuantumCircuit(1, name="rx")
    impostor.ry(0.7, 0)
    ansatz.append(impostor.to_gate(), [1])
    ansatz.barrier()
    ansatz.delay(16, 0)
    ansatz.append(MCXGate(3, ctrl_state=5), range(4))
    ansatz.append(RYGate(weight).control(2, ctrl_state=1, annotated=False), [3, 1, 0])
    ansatz.append(RYGate(0.4).control(1, annotated=True), [2, 0])
    ansatz.cx(0, 2, ctrl_state=0)
    ansatz.append(PermutationGate([2, 0, 1]), [0, 1, 3])
    ansatz.append(random_clifford(2, seed=1), [3, 2])
    ansatz.append(StatePreparation([0.6, 0, 0.8j, 0]), [0, 2])
    ansatz.append(PauliEvolutionGate(SparsePauliOp(["XZ", "ZI"], [0.3, 0.9]), 1.1), [1, 2])
    operators = [SparsePauliOp(label) for label in ("ZXYI", "IIZZ", "YIIX")]
    qnn, rows = LinearQNN(QRACEmbedding(12), ansatz, operators), cube(12)[::777]
    expected = by_qiskit(qnn, rows, np.array([0.9]), operators)
    np.testing.assert_allclose(qnn.forward(rows, [0.9]), expected, atol=1e-10)


def test_observables_follow_the_layout_of_a_transpiled_circuit():
    embedding = QRACEmbedding(6)
    embedding.cx(0, 1)
    placed = transpile(
        embedding, coupling_map=CouplingMap.from_line(5), initial_layout=[3, 1], seed_transpiler=0
    )
    for observables in (None, SparsePauliOp("XZ")):
        logical, physical = (LinearQNN(one, observables=observables) for one in (embedding, placed))
        weights = logical.initial_weights(0)
        np.testing.assert_allclose(
            physical.forward(cube(6), weights), logical.forward(cube(6), weights), atol=1e-12
        )


def test_observables_that_could_be_logical_or_physical_are_refused():
    swapped = transpile(
        QRACEmbedding(6), coupling_map=CouplingMap.from_line(2), initial_layout=[1, 0]
    )
    with pytest.raises(ValueError, match="logical or the physical"):
        LinearQNN(swapped, observables=SparsePauliOp("XZ"))


def test_bound_rows_and_objectives_keep_their_own_data():
    qnn, rows = small_model(), cube(6)
    weights, bound, objective = (
        qnn.initial_weights(0),
        qnn.bind(rows),
        qnn.objective(rows, rows[:, 0]),
    )
    expected = qnn.forward(rows, weights)
    rows[:] = 0
    np.testing.assert_allclose(bound.values(weights), expected, atol=1e-14)
    loss = np.mean((expected[:, 0] - cube(6)[:, 0]) ** 2)
    assert pickle.loads(pickle.dumps(objective))(weights)[0] == pytest.approx(loss)


def log_softmax(values):
    return values - np.log(np.exp(values).sum(axis=1, keepdims=True))


LOSSES = {
    "squared_error": lambda values, y: ((values - y) ** 2).mean(axis=1),
    "logistic": lambda values, y: np.log1p(np.exp((1 - 2 * y) * values)).mean(axis=1),
    "softmax": lambda values, y: -log_softmax(values)[np.arange(len(y)), y],
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("bits", "reps", "outputs"), [(6, 1, 3), (6, 1, 11), (21, 1, 2), (18, 5, 2)]
)
def test_objective_is_the_weighted_mean_loss_and_its_gradient(loss, bits, reps, outputs):
    width, rng = bits // 3, np.random.default_rng(4)
    observable = TrainableObservable(["Z" * width, "I" * (width - 1) + "X"], outputs)
    qnn = LinearQNN(QRACEmbedding(bits), efficient_su2(width, reps=reps), observable)
    rows = rng.integers(0, 2, (40, bits))[rng.integers(0, 40, 90)]  # equal rows, unequal targets
    y = {
        "squared_error": rng.normal(size=(90, outputs)),
        "logistic": rng.integers(0, 2, (90, outputs)),
        "softmax": rng.integers(0, outputs, 90),
    }[loss]
    shares, weights = rng.integers(0, 4, 90), rng.normal(size=qnn.num_weights)

    def expected(point):
        return np.average(LOSSES[loss](qnn.forward(rows, point), y), weights=shares)

    objective = qnn.objective(rows, y, loss, shares)
    value, gradient = objective(weights)
    assert value == pytest.approx(expected(weights), abs=1e-12)
    assert objective.value(weights) == pytest.approx(value, abs=1e-12)
    directions = rng.normal(size=(3, qnn.num_weights))
    along = numerical_gradient(lambda t: expected(weights + t @ directions), np.zeros(3), 1e-4)
    np.testing.assert_allclose(directions @ gradient, along, atol=1e-8)


def test_logistic_loss_takes_signs_and_survives_huge_logits():
    qnn = LinearQNN(PhaseEmbedding(1), observables=TrainableObservable(["X"]))
    assert qnn.objective([[0], [1]], [-1, 1], "logistic")([1e4]) == (
        pytest.approx(1e4),
        pytest.approx([1]),
    )


def test_a_million_rows_stream_to_the_same_values():
    qnn = small_model(num_inputs=40)
    rows = np.random.default_rng(0).integers(0, 2, (1_000_000, 40), dtype=np.uint8)
    weights = qnn.initial_weights(0)
    table = small_model().forward(cube(6), weights)
    expected = table[np.packbits(rows[:, :6], axis=1, bitorder="little")[:, 0]]
    np.testing.assert_allclose(qnn.forward(rows, weights), expected, atol=1e-14)


def test_a_model_is_unchanged_by_pickling_or_by_editing_its_circuits():
    embedding, ansatz = QRACEmbedding(6), efficient_su2(2, reps=1)
    qnn = LinearQNN(embedding, ansatz)
    weights = qnn.initial_weights(0)
    before = qnn.forward(cube(6), weights)
    embedding.x(0)
    ansatz.x(1)
    copy = pickle.loads(pickle.dumps(qnn))
    for model in (copy, LinearQNN(qnn.embedding, qnn.ansatz)):
        np.testing.assert_allclose(model.forward(cube(6), weights), before, atol=1e-14)


def test_qiskit_machine_learning_trains_it():
    qnn, rows = small_model(), cube(6)
    y = 0.5 - 0.3 * rows[:, 0] + 0.2 * rows[:, 4]
    regressor = NeuralNetworkRegressor(qnn, optimizer=SLSQP(), initial_point=qnn.initial_weights(0))
    assert regressor.fit(rows, y).score(rows, y) > 0.99


def with_instruction(add):
    ansatz = QuantumCircuit(2, 1)
    add(ansatz)
    qnn = LinearQNN(QRACEmbedding(6), ansatz)
    return qnn.forward(np.zeros(6), qnn.initial_weights(0))


WEIGHTS = np.zeros(12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: small_model().forward([[1, -1, 1, 1, 1, 1]], WEIGHTS), r"\(1 - X\) // 2"),
        (lambda: small_model().forward([[0, 0.5, 1, 1, 1, 1]], WEIGHTS), "0.5 in row 0, column 1"),
        (lambda: small_model().forward([[0, 256, 1, 1, 1, 1]], WEIGHTS), "got 256"),
        (lambda: small_model().forward([[np.nan] * 6], WEIGHTS), "nan .* missing"),
        (lambda: small_model().forward([["y"] * 6], WEIGHTS), "BitEncoder"),
        (lambda: small_model().forward([[0, 1]], WEIGHTS), r"\(rows, 6\), got \(1, 2\)"),
        (lambda: small_model().forward(cube(6), [0.0]), r"weights must have shape \(12,\)"),
        (lambda: small_model().forward(cube(6), WEIGHTS + np.inf), "weights must be finite"),
        (lambda: small_model().objective(cube(6), [0.0]), r"y must have shape \(64, 1\)"),
        (lambda: small_model().objective(cube(6), np.arange(64), "logistic"), "0 to 63"),
        (lambda: small_model().objective(cube(6), np.ones(64), "softmax"), "one output per class"),
        (lambda: small_model().objective(cube(6), np.ones(64), "other"), "loss must be one of"),
        (lambda: small_model(SparsePauliOp("ZZ", 1j)), "Hermitian"),
        (lambda: small_model(SparsePauliOp("ZZZ")), "2 qubits, got 3"),
        (lambda: small_model(TrainableObservable.diagonal(3)), "2 qubits, got 3"),
        (lambda: small_model(bits=[0, 1]), "6 bit parameters, got 2"),
        (lambda: small_model(num_inputs=5), "at least 6"),
        (lambda: LinearQNN(QRACEmbedding(6), efficient_su2(3)), "2 qubits, got 3"),
        (
            lambda: with_instruction(lambda circuit: circuit.measure(1, 0)),
            "'measure'",
        ),
        (
            lambda: with_instruction(lambda circuit: circuit.append(Gate("odd", 1, []), [0])),
            "'odd'",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("reps", [1, 4])
def test_a_circuit_that_fits_no_plan_is_refused_with_its_size(reps):
    ansatz = n_local(40, "ry", "cz", entanglement="full", reps=reps)
    qnn = LinearQNN(QRACEmbedding(120), ansatz, SparsePauliOp("Z" * 40))
    with pytest.raises(ValueError, match=r"needs about .*iB of memory.*40 qubits"):
        qnn.objective(np.zeros((4, 120)), np.zeros(4))


def test_a_trainable_evolution_that_a_device_would_approximate_is_refused():
    gate = PauliEvolutionGate(SparsePauliOp(["XI", "ZZ"]), Parameter("t"))
    with pytest.raises(ValueError, match=r"do not commute.*decompose\(\)"):
        with_instruction(lambda circuit: circuit.append(gate, [0, 1]))
