import io
import pickle

import numpy as np
import pytest
from qiskit import qpy, transpile
from qiskit.quantum_info import Pauli, Statevector
from scipy.linalg import hadamard

from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.library import (
    PhaseEmbedding,
    QRACEmbedding,
    RepeatedEmbedding,
    SwapNetwork,
    default_ansatz,
    make_embedding,
)


def state(circuit, values):
    return Statevector(circuit.assign_parameters(values))


def bloch_vectors(circuit, row):
    psi = state(circuit, row)
    return np.array(
        [[psi.expectation_value(Pauli(p), [q]).real for p in "XYZ"] for q in range(psi.num_qubits)]
    )


def test_phase_embedding_puts_each_bit_on_the_x_axis_of_its_qubit():
    row = np.random.default_rng(0).integers(2, size=12)
    expected = np.outer((-1.0) ** row, [1, 0, 0])
    np.testing.assert_allclose(bloch_vectors(PhaseEmbedding(12), row), expected, atol=1e-12)


@pytest.mark.parametrize("num_bits", [1, 2, 3, 13, 14])
def test_qrac_bloch_vectors_for_any_angles_and_padding(num_bits):
    rng = np.random.default_rng(num_bits)
    for a1, a2 in rng.uniform(-7, 7, (4, 2)):
        row = rng.integers(2, size=num_bits)
        signs = (-1.0) ** np.pad(row, (0, -num_bits % 3)).reshape(-1, 3)
        axes = [np.sin(a2) * np.cos(a1), np.sin(a2) * np.sin(a1), np.cos(a2)]
        found = bloch_vectors(QRACEmbedding(num_bits, alpha1=a1, alpha2=a2), row)
        np.testing.assert_allclose(found, signs * axes, atol=1e-12)


def test_default_qrac_axes_are_equally_long():
    np.testing.assert_allclose(bloch_vectors(QRACEmbedding(3), [0, 0, 0]), 3**-0.5)


def through_qpy(circuit):
    file = io.BytesIO()
    qpy.dump(circuit, file)
    return qpy.load(io.BytesIO(file.getvalue()))[0]


@pytest.mark.parametrize(
    "circuit",
    [
        PhaseEmbedding(3),
        QRACEmbedding(11),
        RepeatedEmbedding(11, 2, embedding="qrac", blocks="trainable"),
        SwapNetwork(4, 2),
    ],
    ids=lambda circuit: circuit.name,
)
@pytest.mark.parametrize(
    "convert",
    [
        through_qpy,
        lambda circuit: pickle.loads(pickle.dumps(circuit)),
        lambda circuit: circuit.copy(),
        lambda circuit: circuit.inverse().inverse(),
        lambda circuit: transpile(circuit, basis_gates=["rz", "sx", "cz"]),
    ],
)
def test_circuits_survive_qiskit_tools(circuit, convert):
    values = np.random.default_rng(1).uniform(size=circuit.num_parameters)
    start = Statevector.from_int(1, 2**circuit.num_qubits)
    converted = start.evolve(convert(circuit).assign_parameters(values))
    assert converted.equiv(start.evolve(circuit.assign_parameters(values)))


def test_composed_parameters_sort_as_bits_then_weights_in_circuit_order():
    embedding = RepeatedEmbedding(12, 3, blocks="trainable")
    network, ansatz = SwapNetwork(3, 1), default_ansatz(3)
    assert list(embedding.compose(network).compose(ansatz).parameters) == [
        *embedding.input_params,
        *embedding.weight_params,
        *network.parameters,
        *ansatz.parameters,
    ]
    assert [bit.index for bit in embedding.input_params] == list(range(12))


def test_input_params_follow_binding():
    embedding = RepeatedEmbedding(4, 2, blocks="trainable")
    frozen = embedding.assign_parameters(dict.fromkeys(embedding.weight_params, 0.3))
    assert (frozen.input_params, frozen.weight_params) == (embedding.input_params, [])
    assert frozen.assign_parameters([0, 1, 1, 0]).input_params == []


@pytest.mark.parametrize(
    ("num_bits", "num_qubits", "blocks", "terms", "rank"),
    [
        (4, 2, "hadamard", 13, 13),
        (6, 2, "hadamard", 49, 16),
        (6, 3, "hadamard", 57, 57),
        (4, 2, "generic", 16, 16),
        (6, 2, "generic", 64, 16),
        (6, 3, "generic", 64, 64),
    ],
)
def test_terms_and_rank_of_repeated_embeddings(num_bits, num_qubits, blocks, terms, rank):
    circuit = RepeatedEmbedding(num_bits, num_qubits, blocks=blocks)
    densities = np.array([state(circuit, row).to_operator().data.ravel() for row in cube(num_bits)])
    spectra = hadamard(2**num_bits) @ densities / 2**num_bits
    assert (np.abs(spectra).max(axis=1) > 1e-9).sum() == terms
    assert np.linalg.matrix_rank(densities, tol=1e-9) == rank


@pytest.mark.parametrize("kind", ["phase", "qrac"])
def test_one_upload_in_the_hadamard_form_is_the_plain_embedding(kind):
    plain, row = make_embedding(kind, 5), [1, 0, 1, 1, 0]
    repeated = RepeatedEmbedding(5, plain.num_qubits, embedding=kind, blocks="hadamard")
    assert state(repeated, row).equiv(state(plain, row))


def test_the_seed_fixes_generic_blocks():
    first, again, other = (state(RepeatedEmbedding(4, 2, seed=s), [1, 0, 0, 1]) for s in (3, 3, 4))
    assert first == again
    assert not first.equiv(other)


@pytest.mark.parametrize("embedding", [PhaseEmbedding(2), QRACEmbedding(5)])
def test_embeddings_are_feature_maps_of_qiskit_machine_learning(embedding):
    algorithms = pytest.importorskip("qiskit_machine_learning.algorithms")
    from qiskit_machine_learning.optimizers import COBYLA

    X = cube(embedding.num_parameters)[:8].astype(float)
    model = algorithms.VQC(
        feature_map=embedding, ansatz=default_ansatz(2, 0), optimizer=COBYLA(maxiter=6)
    )
    assert set(model.fit(X, X[:, 0].astype(int)).predict(X)) <= {0, 1}
    assert model.neural_network.num_inputs == X.shape[1]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: PhaseEmbedding(0), ValueError, "num_bits must be at least 1"),
        (lambda: QRACEmbedding(2.5), TypeError, "num_bits must be an integer"),
        (lambda: QRACEmbedding(3, alpha1=0), ValueError, "zero the Y component"),
        (lambda: QRACEmbedding(3, alpha2=np.pi), ValueError, "zero the X and Y component"),
        (lambda: QRACEmbedding(3, alpha2=np.nan), ValueError, "alpha2 must be finite"),
        (lambda: QRACEmbedding(3, alpha1=[1, 2]), ValueError, "single angles"),
        (lambda: RepeatedEmbedding(4, 3, embedding="qrac"), ValueError, "at most 2"),
        (lambda: RepeatedEmbedding(4, 2, blocks="random"), ValueError, "blocks must be one of"),
        (lambda: make_embedding("angle", 2), ValueError, "embedding must be one of"),
    ],
)
def test_bad_arguments_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()
