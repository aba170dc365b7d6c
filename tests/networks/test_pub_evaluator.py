from itertools import combinations

import numpy as np
import pytest
from qiskit import QuantumCircuit, generate_preset_pass_manager
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import PauliEvolutionGate, RYGate, XXPlusYYGate
from qiskit.primitives import BackendEstimatorV2, StatevectorEstimator
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp, Statevector, random_clifford
from qiskit.transpiler import CouplingMap
from qiskit_aer import AerSimulator
from qiskit_aer.primitives import EstimatorV2 as AerEstimator
from qiskit_ibm_runtime.fake_provider import FakeFez

from qiskit_boolean_vqml import (
    EnsembleQNN,
    LinearQNN,
    PackingEstimator,
    PhaseEmbedding,
    QRACEmbedding,
    SwapNetwork,
    TrainableObservable,
)
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.library import default_ansatz


class Recording(AerEstimator):
    """An exact estimator that keeps the pubs and precision of each job."""

    def __init__(self):
        super().__init__()
        self.jobs = []

    def run(self, pubs, *, precision=None):
        self.jobs.append((pubs, precision))
        return super().run(pubs, precision=precision)


def by_statevector(qnn, X, weights):
    outputs = np.zeros((len(X), qnn.num_outputs))
    for member in qnn.members:
        angles, coefficients = np.split(weights[member.weight_slice], [len(member.weight_params)])
        operators = member.observables
        if not isinstance(operators, list):
            operators = operators.operators(coefficients)
        for row, output in zip(X, outputs, strict=True):
            values = [*row[list(member.bits)].astype(float), *angles]
            binding = dict(zip(member.input_params + member.weight_params, values, strict=True))
            state = Statevector(member.circuit.assign_parameters(binding))
            found = [state.expectation_value(operator).real for operator in operators]
            np.add.at(output, list(member.outputs), found)
    return outputs


def by_differences(qnn, X, weights):
    steps = 1e-5 * np.eye(len(weights))
    slopes = [
        by_statevector(qnn, X, weights + h) - by_statevector(qnn, X, weights - h) for h in steps
    ]
    return np.stack(slopes, axis=-1) / 2e-5


def random_weights(qnn, seed=0):
    return np.random.default_rng(seed).uniform(0.2, 1.4, qnn.num_weights)


def mixed_ensemble():
    angles = LinearQNN(QRACEmbedding(4), default_ansatz(2, 0), TrainableObservable.diagonal(2, 2))
    plain = LinearQNN(PhaseEmbedding(2), observables=TrainableObservable(["II", "IX", "XX"]))
    fixed = LinearQNN(PhaseEmbedding(2), observables=SparsePauliOp(["II", "IX", "XX"], [1, 2, 3]))
    members = [
        angles.with_bits([0, 1, 2, 3]),
        plain.with_bits([4, 0]),
        angles.with_bits([4, 4, 1, 0]),
        fixed.with_bits([1, 2]),
        plain.with_bits([2, 3]),
    ]
    return EnsembleQNN(members, outputs=[[0, 2], [1], [1, 1], [0], [1]])


@pytest.mark.parametrize("estimator", [StatevectorEstimator, AerEstimator])
def test_ensemble_values_jacobian_and_loss_gradient(estimator):
    qnn, X = mixed_ensemble().on(estimator()), cube(5)[[3, 17, 3, 30, 8]]
    weights, y = random_weights(qnn), np.random.default_rng(1).normal(size=(5, 3))
    values, jacobian = by_statevector(qnn, X, weights), by_differences(qnn, X, weights)
    np.testing.assert_allclose(qnn.forward(X, weights), values, atol=1e-12)
    np.testing.assert_allclose(qnn.backward(X, weights)[1], jacobian, atol=1e-8)
    loss, gradient = qnn.objective(X, y)(weights)
    assert loss == pytest.approx(np.mean((values - y) ** 2))
    expected = np.einsum("ro,row->w", 2 * (values - y) / y.size, jacobian)
    np.testing.assert_allclose(gradient, expected, atol=1e-8)


def awkward_gates():
    a, b = ParameterVector("w", 2)
    inner = QuantumCircuit(2)
    inner.cry(a, 0, 1)
    inner.rx(a - b, 0)
    return {
        "shared": lambda c, x: (c.ry(a, 0), c.cx(0, 1), c.rx(a, 1), c.ry(b, 0)),
        "scaled": lambda c, x: (c.ry(-3 * a + 1, 0), c.rxx(0.25 * b, 0, 1)),
        "nonlinear": lambda c, x: (c.ry(a * a, 0), c.rx(a.sin() * b.exp(), 1)),
        "times a bit": lambda c, x: (c.ry(a * x, 0), c.rx(b + x, 1)),
        "controlled": lambda c, x: (c.crx(a, 0, 1), c.cu(b, a, 0.3, b, 1, 0)),
        "open control": lambda c, x: (c.cp(a, 0, 1, ctrl_state=0), c.crz(b, 0, 1, ctrl_state=0)),
        "one of several angles": lambda c, x: (c.u(a, b, b, 0), c.r(0.4, b, 1)),
        "xx plus yy": lambda c, x: c.append(XXPlusYYGate(a, b), [1, 0]),
        "composite": lambda c, x: c.append(inner.to_gate(), [1, 0]),
        "evolution": lambda c, x: c.append(
            PauliEvolutionGate(SparsePauliOp(["XX", "ZZ"], [0.5, 2]), a), [0, 1]
        ),
        "shared swap": lambda c, x: (
            c.compose(SwapNetwork(2, 1).assign_parameters([a]), inplace=True),
            c.ry(a, 0),
        ),
        "beside a Clifford": lambda c, x: (
            c.crx(a, 0, 1),
            c.append(random_clifford(2, seed=1), [0, 1]),
        ),
        "global phase": lambda c, x: (setattr(c, "global_phase", b), c.ry(a, 0)),
    }


@pytest.mark.parametrize("name", awkward_gates())
def test_gradients_match_finite_differences(name):
    circuit = QuantumCircuit(2).compose(QRACEmbedding(4))
    inputs = list(circuit.parameters)
    awkward_gates()[name](circuit, inputs[1])
    observable = SparsePauliOp(["XZ", "ZY", "IZ", "YI"], [0.7, -1.1, 0.4, 0.9])
    qnn = LinearQNN(circuit, None, observable, input_params=inputs)
    X, weights = cube(4)[[2, 13]], random_weights(qnn)
    expected = by_differences(qnn, X, weights)
    assert np.abs(expected).max() > 0.01
    found = qnn.on(StatevectorEstimator()).backward(X, weights)[1]
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_a_partial_swap_takes_two_evaluations():
    qnn = LinearQNN(QRACEmbedding(9), SwapNetwork(3, 1), SparsePauliOp("IIX"))
    X, weights = cube(9)[[77]], random_weights(qnn)
    (pub,) = qnn.pubs(X, weights, gradient=True)
    assert pub.shape == (1, 1 + 2 * 2)
    found = qnn.on(StatevectorEstimator()).backward(X, weights)[1]
    np.testing.assert_allclose(found, by_differences(qnn, X, weights), atol=1e-8)


def test_one_job_holds_each_distinct_input_once_and_like_members_in_one_pub():
    estimator, X = Recording(), np.tile(cube(4), (3, 1))
    members = [
        LinearQNN(PhaseEmbedding(2), default_ansatz(2, 0), bits=bits)
        for bits in ([0, 1], [2, 3], [3, 0])
    ]
    qnn = EnsembleQNN(members).on(estimator)
    qnn.forward(X, random_weights(qnn))
    qnn.objective(X, np.ones(len(X)))(random_weights(qnn))
    shapes = [[pub.shape for pub in pubs] for pubs, _ in estimator.jobs]
    assert shapes == [[(3, 3 * 4)], [(3, 3 * 4 * (1 + 2 * 4))]]
    assert [precision for _, precision in estimator.jobs] == [None, None]
    assert not qnn.is_noisy


def test_members_without_angles_share_their_circuits_and_train_for_free():
    member = LinearQNN(PhaseEmbedding(2), observables=TrainableObservable(["II", "IX", "XX"]))
    qnn = EnsembleQNN([member.with_bits([bit, bit + 1]) for bit in range(5)])
    (pub,) = qnn.pubs(cube(6), random_weights(qnn), gradient=True)
    assert pub.shape == (2, 4)


def test_120_members_on_1024_rows_take_few_circuits_on_a_large_device():
    member = LinearQNN(PhaseEmbedding(3), default_ansatz(3))
    qnn = EnsembleQNN(map(member.with_bits, combinations(range(10), 3)))
    cost = PackingEstimator(FakeFez()).plan(qnn.pubs(cube(10), random_weights(qnn)))
    assert 120 * 8 * 3 / 156 < cost.circuits <= 48


def test_values_and_gradients_use_one_precision():
    estimator = Recording()
    qnn = LinearQNN(PhaseEmbedding(1), default_ansatz(1)).on(estimator, precision=0.1)
    qnn.forward([[1]], random_weights(qnn))
    qnn.backward([[1]], random_weights(qnn))
    assert [precision for _, precision in estimator.jobs] == [0.1, 0.1]
    assert qnn.is_noisy
    assert qnn.pubs([[1]], random_weights(qnn))[0].precision == 0.1


@pytest.mark.parametrize("prefix", ["a", "zz"])
def test_parameter_names_do_not_matter(prefix):
    ansatz = default_ansatz(2, 2)
    renamed = ansatz.assign_parameters([Parameter(f"{prefix}{i:02}") for i in range(12)])
    first, second = (LinearQNN(QRACEmbedding(6), one) for one in (ansatz, renamed))
    X, weights = cube(6)[::13], random_weights(first)
    found = second.on(StatevectorEstimator()).forward(X, weights)
    np.testing.assert_allclose(found, by_statevector(first, X, weights), atol=1e-12)


@pytest.mark.parametrize("level", range(4))
def test_observables_follow_layout_and_routing_and_each_circuit_is_transpiled_once(level):
    backend = GenericBackendV2(5, coupling_map=CouplingMap.from_line(5), noise_info=False, seed=0)
    manager = generate_preset_pass_manager(level, backend, initial_layout=[3, 1], seed_transpiler=0)
    runs, run = [], manager.run
    manager.run = lambda circuit: runs.append(circuit) or run(circuit)
    ansatz = default_ansatz(2, 0)
    ansatz.crx(ansatz.parameters[0], 0, 1)
    observables = [SparsePauliOp("IZ"), SparsePauliOp(["XY", "ZI"], [2, -1])]
    qnn = LinearQNN(
        QRACEmbedding(5), ansatz, observables, estimator=AerEstimator(), pass_manager=manager
    )
    X, weights = cube(5)[[6, 25]], random_weights(qnn)
    np.testing.assert_allclose(qnn.forward(X, weights), by_statevector(qnn, X, weights), atol=1e-9)
    np.testing.assert_allclose(
        qnn.backward(X, weights)[1], by_differences(qnn, X, weights), atol=1e-8
    )
    assert len(runs) == 1
    assert qnn.pubs(X, weights)[0].circuit.num_qubits == 2


def test_an_estimator_on_a_backend_needs_no_pass_manager():
    backend = GenericBackendV2(4, coupling_map=CouplingMap.from_line(4), noise_info=False, seed=0)
    estimator = BackendEstimatorV2(backend=backend, options={"seed_simulator": 1})
    qnn = LinearQNN(QRACEmbedding(5), default_ansatz(2, 1), SparsePauliOp("ZX")).on(estimator)
    X, weights = cube(5)[[6, 25]], random_weights(qnn)
    np.testing.assert_allclose(qnn.forward(X, weights), by_statevector(qnn, X, weights), atol=0.07)
    assert qnn.is_noisy


def test_a_backend_alone_is_enough_and_one_seed_fixes_its_shots():
    qnn = LinearQNN(PhaseEmbedding(2), default_ansatz(2, 0), SparsePauliOp("ZZ")).on(AerSimulator())
    X, weights, found = cube(2)[:2], random_weights(qnn), []
    for _ in range(2):
        assert qnn.seed_run(5) == 5
        found.append(qnn.backward(X, weights)[1])
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(found[0], by_differences(qnn, X, weights), atol=0.06)


@pytest.mark.parametrize("estimator", [StatevectorEstimator, AerEstimator])
@pytest.mark.parametrize("num_rows", [0, 1, 3])
def test_shapes(estimator, num_rows):
    observables = [SparsePauliOp(label) for label in ("ZI", "IZ", "ZZ")]
    qnn = LinearQNN(PhaseEmbedding(2), default_ansatz(2, 0), observables).on(estimator())
    X, weights = cube(2)[:num_rows], random_weights(qnn)
    np.testing.assert_allclose(qnn.forward(X, weights), by_statevector(qnn, X, weights), atol=1e-12)
    assert qnn.backward(X, weights)[1].shape == (num_rows, 3, 4)
    noisy = qnn.on(estimator(), precision=0.1).forward(X, weights, return_std=True)
    assert [one.shape for one in noisy] == [(num_rows, 3)] * 2


@pytest.mark.parametrize("estimator", [StatevectorEstimator, AerEstimator])
@pytest.mark.parametrize("coefficients", [[0, 0, 0], [1e-12, 0, -3e-12], [1, 3e-9, -2e-9]])
def test_tiny_and_zero_coefficients_are_kept(estimator, coefficients):
    qnn = LinearQNN(PhaseEmbedding(2), observables=TrainableObservable(["IX", "XI", "XX"]))
    weights = np.array(coefficients, dtype=float)
    found = qnn.on(estimator()).forward(cube(2), weights)
    np.testing.assert_allclose(found, by_statevector(qnn, cube(2), weights), rtol=1e-12)


def test_a_constant_needs_no_job_and_a_circuit_needs_no_parameters():
    estimator = Recording()
    constant = LinearQNN(PhaseEmbedding(1), default_ansatz(1), SparsePauliOp("I", 2)).on(estimator)
    assert constant.objective([[0], [1]], [2, 4])([0.1, 0.2])[0] == pytest.approx(2)
    assert not estimator.jobs
    flipped = QuantumCircuit(1)
    flipped.x(0)
    qnn = LinearQNN(flipped, None, SparsePauliOp("Z"), num_inputs=1).on(estimator)
    assert qnn.forward([[0], [1]], []).tolist() == [[-1], [-1]]


def test_something_else_than_an_estimator_is_refused():
    with pytest.raises(TypeError, match="estimator must be an Estimator V2"):
        LinearQNN(PhaseEmbedding(1)).on("ibm_fez")


def test_a_gradient_too_large_to_hold_is_refused_at_once():
    qnn = LinearQNN(PhaseEmbedding(16), default_ansatz(16, 4))
    with pytest.raises(ValueError, match=r"GiB.*batch_size"):
        qnn.pubs(cube(16), random_weights(qnn), gradient=True)


def test_annotated_gates_and_cliffords_have_the_engines_gradient():
    a, b = Parameter("a"), Parameter("b")
    ansatz = QuantumCircuit(2)
    ansatz.ry(b, 0)
    ansatz.append(RYGate(a).control(ctrl_state=0, annotated=True), [0, 1])
    ansatz.append(random_clifford(2, seed=1), [0, 1])
    ansatz.append(RYGate(a * b).inverse(annotated=True), [1])
    qnn = LinearQNN(QRACEmbedding(4), ansatz)
    weights = np.random.default_rng(0).normal(size=qnn.num_weights)
    expected = qnn.backward(cube(4), weights)[1]
    assert np.abs(expected[..., :2]).max(axis=(0, 1)).min() > 0.1
    found = qnn.on(StatevectorEstimator()).backward(cube(4), weights)[1]
    np.testing.assert_allclose(found, expected, atol=1e-10)
