"""Circuits and shots that an ensemble costs on a device. Nothing is run on it."""

from itertools import combinations

import numpy as np
from qiskit.primitives import EstimatorPubLike, StatevectorEstimator
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.quantum_info import PauliList
from qiskit_ibm_runtime.fake_provider import FakeFez
from qiskit_machine_learning.gradients import ParamShiftEstimatorGradient
from qiskit_machine_learning.neural_networks import EstimatorQNN

from qiskit_boolean_vqml import EnsembleQNN, LinearQNN, PackingEstimator, PhaseEmbedding
from qiskit_boolean_vqml.library import default_ansatz

from .harness import judged, ratio, table

SHOTS = 4096
TARGET_CIRCUITS = 48


class _Counting(StatevectorEstimator):
    """Counts one circuit for each binding and measurement basis of each pub, as Runtime does."""

    circuits = 0

    def run(self, pubs: list[EstimatorPubLike], *, precision: float | None = None):
        for pub in map(EstimatorPub.coerce, pubs):
            labels = {label for one in pub.observables.ravel().tolist() for label in one}
            bases = PauliList(sorted(labels)).group_qubit_wise_commuting()
            self.circuits += pub.parameter_values.size * len(bases)
        return super().run(pubs)


def _peer_circuits_per_row(member: LinearQNN, gradient: bool) -> int:
    """Count what EstimatorQNN sends for one member and one row; it sends as much for each."""
    counting = _Counting()
    angles, coefficients = np.split(member.initial_weights(0), [len(member.weight_params)])
    peer = EstimatorQNN(
        circuit=member.circuit,
        estimator=counting,
        observables=member.observables.operators(coefficients),
        input_params=member.input_params,
        weight_params=member.weight_params,
        gradient=ParamShiftEstimatorGradient(counting),
    )
    row = np.zeros((1, len(member.input_params)))
    peer.forward(row, angles)
    if gradient:
        peer.backward(row, angles)
    return counting.circuits


def _row(
    name: str,
    qnn: EnsembleQNN,
    num_rows: int,
    gradient: bool,
    packed: PackingEstimator,
    target: int | None = None,
) -> list[str]:
    X = np.random.default_rng(0).integers(2, size=(num_rows, qnn.num_inputs))
    pubs = qnn.pubs(X, qnn.initial_weights(0), gradient=gradient)
    cost = packed.plan(pubs)
    runs = [1 + 2 * gradient * len(member.weight_params) for member in qnn.members]
    peer = num_rows * len(qnn.members) * _peer_circuits_per_row(qnn.members[0], gradient)
    ours = f"{cost.circuits:,}"
    if target is not None:
        judged(ours, cost.circuits <= target, target)
    per_member = num_rows * sum(runs)
    label = [name, f"{num_rows:,}", "gradient" if gradient else "prediction"]
    best_other = min(peer, per_member)
    return [
        *label,
        ours,
        f"{sum(pub.parameter_values.size for pub in pubs):,}",
        f"{per_member:,}",
        f"{peer:,}",
        f"{cost.shots:,}",
        f"{best_other * SHOTS:,}",
        ratio(best_other * SHOTS / cost.shots),
    ]


def run() -> str:
    """Return the table of costs on FakeFez."""
    device = PackingEstimator(FakeFez(), options={"resilience_level": 0, "default_shots": SHOTS})
    member = LinearQNN(PhaseEmbedding(3), default_ansatz(3))
    phase = EnsembleQNN(map(member.with_bits, combinations(range(10), 3)))
    qrac = EnsembleQNN.covering(16, 3, embedding="qrac", num_qubits=3, ansatz=default_ansatz(3))
    phase_name = f"{len(phase.members)} phase members, 10 bits"
    qrac_name = f"{len(qrac.members)} QRAC members, 16 bits"
    rows = [
        _row(phase_name, phase, 1024, False, device, TARGET_CIRCUITS),
        _row(phase_name, phase, 10_240, False, device),
        _row(phase_name, phase, 1024, True, device),
        _row(qrac_name, qrac, 1024, False, device),
        _row(qrac_name, qrac, 10_240, False, device),
        _row(qrac_name, qrac, 64, True, device),
    ]
    header = [
        "Model",
        "Rows",
        "Task",
        "Circuits, packed",
        "Circuits, not packed",
        "Circuits, one pub per member",
        "Circuits, EstimatorQNN",
        "Shots, packed",
        "Shots, better of the other two",
        "Saving",
    ]
    return (
        "The cost on FakeFez of three-qubit members with the default ansatz and a diagonal "
        f"observable, from `plan`. Every method gives each member {SHOTS:,} shots on each input, "
        "so one prediction has the same shot noise in all; rows on which a member sees the same "
        "input share its error here. Readout calibration is left out. One pub per member sends "
        "every row. qiskit-machine-learning's `EstimatorQNN` is counted on one member and row and "
        "multiplied out. A gradient includes the value, and here also the derivatives by the "
        "observable's coefficients.\n\n" + table(header, rows)
    )
