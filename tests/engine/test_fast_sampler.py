import numpy as np
import pytest
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, transpile
from qiskit.circuit import Parameter
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.primitives import BaseSamplerV2, StatevectorSampler
from qiskit.quantum_info import Statevector
from qiskit_aer import noise as aer
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeManilaV2
from scipy import stats

from qiskit_boolean_vqml import FastSampler
from tests.random_circuits import append_random_gates
from tests.random_noise import density_matrices, random_noise_model, random_noisy_circuit, read_out

SHOTS = 40_000


def histogram(bits):
    counts = np.zeros(2**bits.num_bits)
    for outcome, count in bits.get_int_counts().items():
        counts[outcome] = count
    return counts


def assert_drawn_from(bits, probabilities):
    counts, is_possible = histogram(bits), probabilities > 1e-12
    assert not counts[~is_possible].any()
    if is_possible.sum() > 1:
        expected = probabilities[is_possible] / probabilities[is_possible].sum() * counts.sum()
        assert stats.chisquare(counts[is_possible], expected).pvalue > 1e-4


def sample(circuit, sampler=None, shots=SHOTS):
    return (sampler or FastSampler(seed=0)).run([circuit], shots=shots).result()[0].data


@pytest.mark.parametrize("seed", range(15))
def test_shots_follow_the_statevector(seed):
    rng, width = np.random.default_rng(seed), 1 + seed % 8
    qubits = rng.permutation(width)[: rng.integers(1, min(width, 5) + 1)].tolist()
    circuit = QuantumCircuit(width, len(qubits))
    append_random_gates(circuit, rng, 4 + 2 * seed, [])
    expected = Statevector(circuit).probabilities(qubits)
    circuit.measure(qubits, range(len(qubits)))
    assert_drawn_from(sample(circuit).c, expected)


@pytest.mark.parametrize("seed", range(15))
def test_noisy_shots_follow_aers_density_matrix_and_the_readout_errors(seed):
    rng, width = np.random.default_rng(seed), 1 + seed % 4
    model, (circuit, *_) = random_noise_model(rng, width), random_noisy_circuit(rng, width)
    circuit = circuit.assign_parameters(rng.normal(size=circuit.num_parameters))
    (state,) = density_matrices(circuit, [], [[]], model)
    circuit.measure_all()
    expected = read_out(state.probabilities(), model, range(width))
    assert_drawn_from(sample(circuit, FastSampler(model, seed=seed)).meas, expected)


def test_a_backends_shots_are_like_aers():
    circuit, backend = QuantumCircuit(3), FakeManilaV2()
    circuit.h(0)
    circuit.cx(0, [1, 2])
    circuit.measure_all()
    circuit = transpile(circuit, backend, seed_transpiler=0)
    samplers = FastSampler.from_backend(backend, seed=0), AerSampler.from_backend(backend, seed=0)
    table = [histogram(sample(circuit, sampler).meas) for sampler in samplers]
    assert stats.chi2_contingency(table).pvalue > 1e-3


def test_an_error_on_measure_comes_before_it():
    model, circuit = aer.NoiseModel(), QuantumCircuit(1)
    model.add_all_qubit_quantum_error(aer.pauli_error([("X", 0.2), ("I", 0.8)]), "measure")
    circuit.measure_all()
    assert_drawn_from(sample(circuit, FastSampler(model, seed=0)).meas, np.array([0.8, 0.2]))
    circuit.measure_all()
    with pytest.raises(ValueError, match="twice"):
        sample(circuit, FastSampler(model))


def test_registers_shapes_and_metadata_are_those_of_statevector_sampler():
    registers = [ClassicalRegister(size, name) for name, size in {"a": 1, "b": 11, "no": 2}.items()]
    circuit = QuantumCircuit(QuantumRegister(4), *registers, metadata={"name": "mine"})
    circuit.add_register(ClassicalRegister(bits=[circuit.clbits[10], circuit.clbits[0]], name="z"))
    circuit.rx(np.pi * Parameter("t"), 0)
    circuit.rx(np.pi * Parameter("u"), 3)
    circuit.cx(0, 2)
    circuit.measure([0, 3, 2, 0, 1], [0, 10, 2, 5, 11])
    values = np.random.default_rng(0).integers(0, 2, (2, 3, 2))
    pubs = [(circuit, values), (circuit, [1, 0], 7), (circuit, {("u", "t"): [[1, 0]]})]
    results = [
        sampler.run(pubs, shots=5).result() for sampler in (FastSampler(), StatevectorSampler())
    ]
    assert isinstance(FastSampler(), BaseSamplerV2)
    assert results[0].metadata == results[1].metadata
    for found, expected in zip(*results, strict=True):
        assert (found.metadata, found.data.shape) == (expected.metadata, expected.data.shape)
        assert dict(found.data.items()) == dict(expected.data.items())


def test_a_seed_fixes_the_shots_and_each_set_of_values_gets_its_own():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("t"), 0)
    circuit.measure_all()
    pub = circuit, np.full((2000, 1), 1.0)
    first, again, other = (sample(pub, FastSampler(seed=seed), 50).meas for seed in (1, 1, 2))
    assert first == again != other
    chance = np.sin(0.5) ** 2
    assert first.array.sum(axis=(1, 2)).var() == pytest.approx(50 * chance * (1 - chance), rel=0.1)


def test_pairs_packed_on_156_qubits_are_sampled_apart():
    backend, circuit, used = FakeFez(), QuantumCircuit(156), set()
    pairs = []
    for pair, reported in backend.target["cz"].items():
        if used.isdisjoint(pair) and reported.error < 0.02:
            used.update(pair)
            pairs.append(pair)
            circuit.h(pair[0])
            circuit.cx(*pair)
    circuit.measure_all()
    circuit = transpile(circuit, backend, initial_layout=range(156), optimization_level=1)
    shots = sample(circuit, FastSampler.from_backend(backend, seed=0), 4000).meas
    signs = 1.0 - 2 * shots.to_bool_array("little")
    first, second = np.array(pairs).T
    contrast = np.array([1 - 2 * backend.target["measure"][(q,)].error for q in range(156)])
    within = (signs[:, first] * signs[:, second]).mean(axis=0)
    np.testing.assert_allclose(within, contrast[first] * contrast[second], atol=0.06)
    assert np.abs(np.corrcoef(signs[:, first].T) - np.eye(len(pairs))).max() < 0.08


def test_sampler_qnn_and_vqc_take_it():
    from qiskit_machine_learning.algorithms import VQC
    from qiskit_machine_learning.neural_networks import SamplerQNN
    from qiskit_machine_learning.optimizers import COBYLA

    features, ansatz = zz_feature_map(2), real_amplitudes(2, reps=1)
    circuit, rng = features.compose(ansatz), np.random.default_rng(0)
    row, weights = rng.random(2), rng.random(4)
    qnn = SamplerQNN(
        circuit=circuit,
        input_params=features.parameters,
        weight_params=ansatz.parameters,
        sampler=FastSampler(default_shots=SHOTS, seed=0),
    )

    def exact(angles):
        return Statevector(circuit.assign_parameters([*row, *angles])).probabilities()

    np.testing.assert_allclose(qnn.forward(row, weights)[0], exact(weights), atol=0.01)
    shifted = [exact(weights + shift) - exact(weights - shift) for shift in np.pi / 2 * np.eye(4)]
    np.testing.assert_allclose(qnn.backward(row, weights)[1][0].T, np.array(shifted) / 2, atol=0.01)
    X, y = np.repeat([[0.1, 0.2], [1.0, 0.4]], 4, axis=0), np.repeat([0, 1], 4)
    options = {"optimizer": COBYLA(40), "initial_point": weights}
    vqc = VQC(feature_map=features, ansatz=ansatz, sampler=FastSampler(seed=0), **options)
    assert vqc.fit(X, y).score(X, y) == 1


def test_what_cannot_be_sampled_is_named():
    after = QuantumCircuit(1, 1)
    after.measure(0, 0)
    branching = after.copy()
    after.x(0)
    with branching.if_test((0, 1)):
        branching.x(0)
    wide = QuantumCircuit(60)
    wide.h(0)
    wide.cx(range(59), range(1, 60))
    wide.measure_all()
    for circuit, words in [(after, "has measured"), (branching, "if_else"), (wide, "60 qubits")]:
        with pytest.raises(ValueError, match=f"{words}.*Aer"):
            sample(circuit)
    with pytest.warns(UserWarning, match="no classical register"):
        sample(QuantumCircuit(1))
