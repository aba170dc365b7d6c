import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.primitives import EstimatorV2

from qiskit_boolean_vqml import (
    EnsembleQNN,
    FastEstimator,
    FourierSpectrum,
    LinearQNN,
    PhaseEmbedding,
    QRACEmbedding,
    TrainableObservable,
)
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.engine.fourier_terms import reader_for
from tests.random_circuits import numerical_gradient, random_model


def line_model(width, entanglement, reps=2):
    ansatz = efficient_su2(width, reps=reps, entanglement=entanglement)
    qnn = LinearQNN(QRACEmbedding(3 * width), ansatz)
    return qnn, np.random.default_rng(0).normal(size=qnn.num_weights)


@pytest.mark.parametrize("entanglement", ["linear", "reverse_linear", "pairwise"])
def test_sixty_qubits_equal_a_matrix_product_state(entanglement):
    qnn, weights = line_model(60, entanglement)
    rng, count = np.random.default_rng(1), len(qnn.weight_params)
    row = rng.integers(0, 2, 180)
    values = dict(
        zip(qnn.input_params + qnn.weight_params, [*row.tolist(), *weights[:count]], strict=True)
    )
    options = {"method": "matrix_product_state", "matrix_product_state_truncation_threshold": 0.0}
    pub = (qnn.circuit.assign_parameters(values), qnn.observables.operators(weights[count:])[0])
    (expected,) = EstimatorV2(options={"backend_options": options}).run([pub]).result()
    assert qnn.forward(row, weights)[0, 0] == pytest.approx(expected.data.evs, abs=1e-9)

    objective, direction = (
        qnn.objective(rng.integers(0, 2, (9, 180)), np.ones(9)),
        rng.normal(size=len(weights)),
    )
    along = numerical_gradient(
        lambda t: objective.value(weights + t * direction), np.zeros(1), 1e-4
    )
    assert objective(weights)[1] @ direction == pytest.approx(along[0], abs=1e-7)


@pytest.mark.parametrize("entanglement", ["linear", "reverse_linear", "pairwise"])
def test_the_program_grows_linearly_with_the_width(entanglement):
    def table_size(width):
        planner = line_model(width, entanglement, reps=3)[0].measured.planner
        return planner.choose(1, 256, calls=10).program.pairs.shape[1]

    assert table_size(156) < 4.6 * table_size(39)


def test_the_whole_spectrum_of_468_bits_gives_the_outputs():
    qnn, weights = line_model(156, "pairwise", reps=1)
    rows = np.random.default_rng(2).integers(0, 2, (20, 468))
    np.testing.assert_allclose(
        qnn.spectrum(weights)(rows), qnn.forward(rows, weights)[:, 0], atol=1e-10
    )


def test_single_coefficients_of_an_unbounded_light_cone_match_a_closed_form():
    # After a CX staircase the last qubit holds the parity of all, and each Z has length 3^(-1/2).
    staircase = QuantumCircuit(40)
    staircase.cx(range(39), range(1, 40))
    qnn = LinearQNN(QRACEmbedding(120), staircase, SparsePauliOp("Z" + "I" * 39))
    term = tuple(range(2, 120, 3))
    assert qnn.coefficient([], term) == pytest.approx(3.0**-20, rel=1e-12)
    assert qnn.coefficient([], term[1:]) == 0
    assert dict(qnn.spectrum([]).terms) == pytest.approx({term: 3.0**-20}, rel=1e-12)


def test_low_degrees_of_an_unbounded_light_cone_and_the_refusal_of_all():
    qnn, weights = line_model(30, "linear")
    low = qnn.spectrum(weights, max_degree=2)
    assert low.degree == 2
    # Sampling the cube gives an independent, if rough, value.
    rows = np.random.default_rng(3).integers(0, 2, (100_000, 90), dtype=np.uint8)
    outputs = qnn.forward(rows, weights)[:, 0]
    for term in sorted(low.terms, key=lambda term: -abs(low[term]))[:12]:
        signs = 1 - 2.0 * (rows[:, term].sum(axis=1) % 2)
        assert low[term] == pytest.approx((outputs * signs).mean(), abs=5 * outputs.std() / 300)
    with pytest.raises(ValueError, match="max_degree"):
        qnn.spectrum(weights)


def test_terms_of_high_degree_need_no_wide_state():
    observable = TrainableObservable(["X" * 70, "I" * 69 + "X"])
    qnn = LinearQNN(PhaseEmbedding(70), observables=observable)
    expected = {tuple(range(70)): 2.0, (0,): -3.0}
    assert dict(qnn.spectrum([2, -3]).terms) == pytest.approx(expected)
    rows = np.random.default_rng(4).integers(0, 2, (3000, 70))
    np.testing.assert_allclose(
        qnn.forward(rows, [2, -3])[:, 0], FourierSpectrum(70, expected)(rows), atol=1e-12
    )


@pytest.mark.parametrize("seed", range(30))
def test_spectra_of_random_circuits_equal_their_truth_tables(seed):
    circuit, inputs, _, paulis = random_model(seed, product=seed % 3 > 0)
    present = [one for one in inputs if one in circuit.parameters]
    qnn = LinearQNN(circuit, observables=TrainableObservable(paulis), input_params=present)
    weights = np.random.default_rng(seed).normal(size=qnn.num_weights)
    rows = cube(len(present))
    table, spectrum = qnn.forward(rows, weights)[:, 0], qnn.spectrum(weights)
    np.testing.assert_allclose(spectrum(rows), table, atol=1e-12)
    for row in rows:
        term = tuple(np.flatnonzero(row).tolist())
        assert qnn.coefficient(weights, term) == pytest.approx(spectrum[term], abs=1e-12)


def test_deep_blocks_side_by_side_cost_no_more_than_each_alone():
    block = LinearQNN(
        QRACEmbedding(24), efficient_su2(8, reps=9), TrainableObservable(["IIIZXIII"], 2)
    )
    ansatz, angles = QuantumCircuit(32), ParameterVector("w", 4 * 160)
    for place in range(4):
        own = block.ansatz.assign_parameters(angles[160 * place : 160 * place + 160])
        ansatz.compose(own, range(8 * place, 8 * place + 8), inplace=True)
    labels = ["I" * (24 - 8 * place) + "IIIZXIII" + "I" * 8 * place for place in range(4)]
    qnn = LinearQNN(QRACEmbedding(96), ansatz, TrainableObservable(labels, 2))
    apart = EnsembleQNN([block.with_bits(range(24 * place, 24 * place + 24)) for place in range(4)])
    order = np.hstack([np.arange(640).reshape(4, 160), 640 + np.arange(8).reshape(2, 4).T]).ravel()
    rng = np.random.default_rng(5)
    rows, y, weights = rng.integers(0, 2, (5, 96)), rng.normal(size=(5, 2)), rng.normal(size=648)
    (loss, gradient), expected = (
        qnn.objective(rows, y)(weights),
        apart.objective(rows, y)(weights[order]),
    )
    assert loss == pytest.approx(expected[0], abs=1e-12)
    np.testing.assert_allclose(gradient[order], expected[1], atol=1e-12)
    for model in (qnn, qnn.on(FastEstimator())):
        np.testing.assert_allclose(
            model.forward(rows, weights), apart.forward(rows, weights[order]), atol=1e-12
        )
    np.testing.assert_allclose(
        qnn.backward(rows, weights)[1][:, :, order],
        apart.backward(rows, weights[order])[1],
        atol=1e-12,
    )


def test_term_by_term_sweeps_equal_the_operator():
    qnn, weights = line_model(4, "linear")
    spectrum = qnn.spectrum(weights)
    masks = cube(12)[::7]
    swept = reader_for(qnn.measured.measured_tape).coefficients(weights[None], masks)[0]
    expected = [spectrum[tuple(np.flatnonzero(mask).tolist())] for mask in masks]
    np.testing.assert_allclose(swept, expected, atol=1e-13)
