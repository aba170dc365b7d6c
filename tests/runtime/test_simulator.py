import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import SparsePauliOp, hellinger_fidelity
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, pauli_error
from qiskit_aer.primitives import SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeNairobiV2

from qiskit_boolean_vqml import PackingEstimator
from qiskit_boolean_vqml.runtime.simulator import SplittingSimulator


@pytest.mark.parametrize("delay", [0, 160_000])
def test_pieces_sampled_apart_follow_aers_distribution_for_the_whole(delay):
    backend = FakeNairobiV2()
    circuit = QuantumCircuit(7, 9)
    angle = Parameter("a")
    circuit.x([0, 2, 6])
    circuit.sx(4)
    circuit.rz(angle, 4)
    circuit.sx(4)
    for _ in range(15):
        circuit.cx([0, 1, 4, 5], [1, 2, 5, 6])
    if delay:
        circuit.delay(delay, [0, 6])
    circuit.barrier()
    circuit.measure(range(7), [8, 0, 3, 1, 6, 2, 5])

    def counts(simulator):
        sampler = SamplerV2.from_backend(simulator, seed=1, default_shots=20_000)
        bits = sampler.run([(circuit, [[0.0], [2.0]])]).result()[0].data.c
        return [bits.get_counts(index) for index in range(2)]

    split = counts(SplittingSimulator(backend))
    whole = counts(AerSimulator.from_backend(backend, method="density_matrix"))
    ideal = counts(AerSimulator())
    assert np.min(list(map(hellinger_fidelity, split, whole))) > 0.995
    assert np.max(list(map(hellinger_fidelity, split, ideal))) < 0.8


def test_noise_on_labels_and_inside_the_circuit_is_kept():
    flip = pauli_error([("X", 1)])
    noise = NoiseModel()
    noise.add_quantum_error(flip, "marked", [0])
    sampler = SamplerV2.from_backend(SplittingSimulator(AerSimulator(noise_model=noise)))
    circuit = QuantumCircuit(2)
    circuit.x(0, label="marked")
    for expected in ("00", "10", "00"):
        result = sampler.run([circuit.measure_all(inplace=False)], shots=8).result()
        assert result[0].data.meas.get_counts() == {expected: 8}
        circuit.append(flip, [1])


def test_a_noise_model_that_changes_between_calls_is_followed():
    simulator = AerSimulator(noise_model=NoiseModel())
    estimator = PackingEstimator(simulator, options={"resilience_level": 0}, precision=0.5)

    def measure():
        return estimator.run([(QuantumCircuit(1), "Z")]).result()[0].data.evs

    simulator.options.noise_model.add_all_qubit_readout_error(ReadoutError([[0, 1], [1, 0]]))
    assert measure() == -1
    simulator.options.noise_model.add_all_qubit_quantum_error(pauli_error([("X", 1)]), "measure")
    assert measure() == 1
    replacement = NoiseModel()
    replacement.add_all_qubit_readout_error(ReadoutError([[0, 1], [0, 1]]))
    simulator.set_options(noise_model=replacement)
    assert measure() == -1


def test_a_line_that_winds_through_the_qubit_numbers_keeps_its_own_noise():
    # In the order of their numbers these 40 qubits would need bonds of about 2^20.
    line = np.random.default_rng(0).permutation(40).tolist()
    noise = NoiseModel()
    noise.add_readout_error(ReadoutError([[0, 1], [1, 0]]), [line[3]])
    noise.add_quantum_error(pauli_error([("IX", 1)]), "cz", line[6:8])
    circuit = QuantumCircuit(40)
    circuit.h(line)
    for _ in range(2):  # a cluster state, made and undone
        circuit.cz(line[:-1], line[1:])
        circuit.barrier()
    circuit.h(line)
    observables = [SparsePauliOp.from_sparse_list([("Z", [qubit], 1)], 40) for qubit in line]
    values = []
    for method in ("matrix_product_state", "stabilizer"):
        simulator = AerSimulator(method=method, noise_model=noise)
        settings = {"precision": 0.5, "optimization_level": 0, "options": {"resilience_level": 0}}
        job = PackingEstimator(simulator, **settings).run([(circuit, observables)])
        values.append(job.result()[0].data.evs)
    np.testing.assert_array_equal(*values)
    assert (values[0] == -1).sum() >= 2
