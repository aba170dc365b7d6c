"""Statevector simulators on one row and one thread.

qsim and MindQuantum may need other versions of libraries than this package, so they run in the
interpreter that ``BOOLEAN_VQML_PEERS_PYTHON`` names, if it is set.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from .harness import best_time
from .layered import Layered

# A step returns the value, or with ``gradient`` its derivative by the first weight.
Step = Callable[[], float]


def qsim(job: Layered, gradient: bool) -> Step | None:
    """In single precision, with gates fused four qubits at a time and bound beforehand."""
    if gradient:
        return None
    import cirq
    import qsimcirq

    wires, operations = cirq.LineQubit.range(job.qubits), []
    for name, qubits, index in job.gates():
        gate = (
            getattr(cirq, name.upper()) if index is None else getattr(cirq, name)(job.angles[index])
        )
        operations.append(gate.on(*(wires[qubit] for qubit in qubits)))
    circuit = qsimcirq.QSimCircuit(cirq.Circuit(operations))
    observable = cirq.PauliSum.from_pauli_strings(
        [
            cirq.PauliString(dict(zip(map(wires.__getitem__, qubits), word, strict=True)), factor)
            for word, qubits, factor in job.terms
        ]
    )
    options = qsimcirq.QSimOptions(max_fused_gate_size=4, cpu_threads=1)
    simulator = qsimcirq.QSimSimulator(options, circuit_memoization_size=1)
    return lambda: simulator.simulate_expectation_values(circuit, observable)[0].real


def mindquantum(job: Layered, gradient: bool) -> Step:
    from mindquantum.core import circuit, gates, operators
    from mindquantum.simulator import Simulator

    program, observable = circuit.Circuit(), operators.QubitOperator()
    for name, qubits, index in job.gates():
        if index is None:
            program += getattr(gates, name[1].upper()).on(qubits[1], qubits[0])
        else:
            is_weight = gradient and index >= 2 * job.qubits
            angle = f"t{index}" if is_weight else job.angles[index]
            program += getattr(gates, name.upper())(angle).on(*qubits)
    for word, qubits, factor in job.terms:
        observable += operators.QubitOperator(" ".join(map("{}{}".format, word, qubits)), factor)
    simulator, hamiltonian = Simulator("mqvector", job.qubits), operators.Hamiltonian(observable)
    if not gradient:
        return lambda: simulator.get_expectation(hamiltonian, program).real
    run = simulator.get_expectation_with_grad(hamiltonian, program, parallel_worker=1)
    return lambda: run(job.weights)[1].real.flat[0]


def qulacs(job: Layered, gradient: bool) -> Step:
    from qulacs import Observable, ParametricQuantumCircuit, QuantumState

    circuit, state = ParametricQuantumCircuit(job.qubits), QuantumState(job.qubits)
    for name, qubits, index in job.gates():
        if index is None:
            (circuit.add_CZ_gate if name == "cz" else circuit.add_CNOT_gate)(*qubits)
        else:
            getattr(circuit, f"add_parametric_{name.upper()}_gate")(*qubits, 0.0)
    observable, angles = Observable(job.qubits), (-job.angles).tolist()  # it turns the other way
    for word, qubits, factor in job.terms:
        observable.add_operator(factor, " ".join(map("{} {}".format, word, qubits)))

    def step() -> float:
        for index, angle in enumerate(angles):
            circuit.set_parameter(index, angle)
        if gradient:
            return -circuit.backprop(observable)[2 * job.qubits]
        state.set_zero_state()
        circuit.update_quantum_state(state)
        return observable.get_expectation_value(state)

    return step


def lightning(job: Layered, gradient: bool) -> Step:
    """On a ready-made tape, without a QNode's overhead."""
    import pennylane as qml

    kinds = {"ry": qml.RY, "rz": qml.RZ, "cx": qml.CNOT, "cz": qml.CZ}
    operations = [
        kinds[name](*(() if index is None else [job.angles[index]]), wires=qubits)
        for name, qubits, index in job.gates()
    ]
    words = [
        qml.pauli.PauliWord(dict(zip(qubits, word, strict=True))) for word, qubits, _ in job.terms
    ]
    observable = qml.Hamiltonian([term[2] for term in job.terms], [w.operation() for w in words])
    trained = list(range(2 * job.qubits, len(job.angles)))
    tape = qml.tape.QuantumScript(operations, [qml.expval(observable)], trainable_params=trained)
    device = qml.device("lightning.qubit", wires=job.qubits)
    if not gradient:
        return lambda: device.execute([tape])[0]
    config = device.setup_execution_config(qml.devices.ExecutionConfig(gradient_method="adjoint"))
    return lambda: device.compute_derivatives([tape], config)[0][0]


def time_peer(name: str, jobs: list[tuple[Layered, bool]]) -> list[tuple[float, float] | None]:
    """Return a peer's result and seconds for each job, from a process of its own."""
    apart = name in ("qsim", "mindquantum")
    python = (
        os.environ.get("BOOLEAN_VQML_PEERS_PYTHON", sys.executable) if apart else sys.executable
    )
    output = subprocess.check_output(
        [python, "-m", __name__, name],
        input=pickle.dumps(jobs),
        cwd=Path(__file__).parents[1],
        env={**os.environ, "OMP_NUM_THREADS": "1"},
    )
    results = np.array(output.split()[-2 * len(jobs) :], dtype=float).reshape(-1, 2)
    return [None if np.isnan(seconds) else (result, seconds) for result, seconds in results]


def _report(name: str) -> None:
    lines = []
    for job, gradient in pickle.load(sys.stdin.buffer):
        try:
            step = globals()[name](job, gradient)
        except ModuleNotFoundError:
            step = None
        results: list[float] = []
        seconds = step and best_time(lambda s=step, r=results: r.append(s()), 0.2, slow=0.5)
        lines.append(f"{float(results[0])} {seconds}" if step else "nan nan")
    print(*lines)


if __name__ == "__main__":
    _report(sys.argv[1])
