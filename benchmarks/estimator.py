"""FastEstimator beside Qiskit's and Aer's exact estimators, alone and inside other libraries."""

from collections.abc import Callable
from functools import partial

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit.library import efficient_su2, real_amplitudes, zz_feature_map
from qiskit.primitives import BaseEstimatorV2, StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.primitives import EstimatorV2
from qiskit_algorithms import VQE
from qiskit_algorithms.gradients import ParamShiftEstimatorGradient
from qiskit_algorithms.optimizers import SLSQP
from qiskit_machine_learning.neural_networks import EstimatorQNN

from qiskit_boolean_vqml import FastEstimator
from qiskit_boolean_vqml.engine.plans.planner import planner_for, plans_for

from .harness import best_time, duration, ratio, table, time_once

Job = Callable[[BaseEstimatorV2], np.ndarray]


def ising(width: int) -> SparsePauliOp:
    couplings = [("ZZ", [qubit, qubit + 1], 1.0) for qubit in range(width - 1)]
    fields = [("X", [qubit], 0.7) for qubit in range(width)]
    return SparsePauliOp.from_sparse_list(couplings + fields, width)


def one_pub(circuit: QuantumCircuit, rows: int) -> Job:
    values = np.random.default_rng(0).normal(size=(rows, circuit.num_parameters))
    pub = (circuit, ising(circuit.num_qubits), values)
    return lambda estimator: estimator.run([pub]).result()[0].data.evs


def estimator_qnn_gradient(estimator: BaseEstimatorV2) -> np.ndarray:
    features, ansatz, rng = zz_feature_map(4, reps=1), real_amplitudes(4), np.random.default_rng(0)
    network = EstimatorQNN(
        circuit=features.compose(ansatz),
        input_params=features.parameters,
        weight_params=ansatz.parameters,
        estimator=estimator,
        default_precision=0.0,
    )
    return network.backward(rng.normal(size=(32, 4)), rng.normal(size=16))[1]


def vqe(estimator: BaseEstimatorV2) -> np.ndarray:
    solver = VQE(
        estimator,
        efficient_su2(8, reps=2),
        SLSQP(maxiter=5),
        gradient=ParamShiftEstimatorGradient(estimator),
        initial_point=np.linspace(0, 1, 48),
    )
    return np.array(solver.compute_minimum_eigenvalue(ising(8)).eigenvalue)


def compare(name: str, job: Job, target: float | None) -> tuple[str, ...]:
    def from_scratch() -> np.ndarray:
        planner_for.cache_clear()
        plans_for.cache_clear()
        return job(FastEstimator())

    times, ours = [], from_scratch()
    for peer in (StatevectorEstimator(), EstimatorV2()):
        first = time_once(lambda peer=peer: np.testing.assert_allclose(job(peer), ours, atol=1e-8))
        times.append(first if first > 1 else best_time(partial(job, peer), 0.2))
    own = best_time(from_scratch, 0.2)
    return name, duration(own), *map(duration, times), ratio(min(times) / own, target)


def run() -> str:
    circuits = {
        "4 qubits, 1 layer": efficient_su2(4, reps=1),
        "6 qubits, ZZ feature map": zz_feature_map(6),
        "8 qubits, 5 full layers": efficient_su2(8, reps=5, entanglement="full"),
        "12 qubits, 2 layers": efficient_su2(12, reps=2),
        "12 qubits, 8 ring layers": efficient_su2(12, reps=8, entanglement="circular"),
    }
    lines = [compare(f"{name}, 300 rows", one_pub(one, 300), 20) for name, one in circuits.items()]
    lines.append(
        compare("4 qubits, 1 layer, 3,000 rows", one_pub(efficient_su2(4, reps=1), 3000), 20)
    )
    circuits["20 qubits, 4 ring layers"] = efficient_su2(20, reps=4, entanglement="circular")
    lines += [compare(f"{name}, 1 row", one_pub(one, 1), 1) for name, one in circuits.items()]
    lines.append(compare("`EstimatorQNN.backward`, 1,024 pubs", estimator_qnn_gradient, None))
    lines.append(compare("`VQE`, 8 qubits, 5 steps", vqe, None))
    return (
        "One pub with a transverse-field Ising observable, or a whole call of another library. "
        "`FastEstimator` reads and plans the circuit afresh each time. The ratio is against the "
        "faster peer, and the values are checked against both.\n\n"
        + table(["Job", "`FastEstimator`", "`StatevectorEstimator`", "Aer", "Ratio"], lines)
    )
