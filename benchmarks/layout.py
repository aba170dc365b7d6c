"""The SWAP network on a device: gates, depth and estimated error, and the time to find a line."""

import math
from functools import partial

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.transpiler import Target
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeSherbrooke

from qiskit_boolean_vqml import PhaseEmbedding, SwapNetwork, line_layout
from qiskit_boolean_vqml.library import swap_pairs

from .harness import duration, table, time_once

K = 3


def _plain_network(num_qubits: int) -> QuantumCircuit:
    pairs = swap_pairs(num_qubits, K)
    circuit = QuantumCircuit(num_qubits)
    for beta, pair in zip(ParameterVector("β", len(pairs)), pairs, strict=True):
        for gate in (circuit.rxx, circuit.ryy, circuit.rzz):
            gate(beta / 2, *pair)
    return circuit


def _model(network: QuantumCircuit) -> QuantumCircuit:
    circuit = QuantumCircuit(network.num_qubits, K)
    circuit.compose(PhaseEmbedding(network.num_qubits), inplace=True)
    circuit.compose(network, inplace=True)
    circuit.h(range(K))
    circuit.measure(range(K), range(K))
    return circuit


def _summary(circuit: QuantumCircuit, target: Target, level: int, method: str | None) -> str:
    isa = transpile(
        circuit, target=target, layout_method=method, optimization_level=level, seed_transpiler=0
    )
    success = math.prod(
        1 - target[gate.name][tuple(isa.find_bit(qubit).index for qubit in gate.qubits)].error
        for gate in isa.data
    )
    depth = isa.depth(lambda gate: len(gate.qubits) == 2)
    return f"{isa.num_nonlocal_gates()} / {depth} / {1 - success:.3f}"


def run() -> str:
    """Return the section."""
    rows, times = [], []
    for backend in (FakeFez(), FakeSherbrooke()):
        for n, level in ((16, 1), (16, 2), (16, 3), (48, 2)):
            ours = _model(SwapNetwork(n, K))
            forms = [
                (ours, "boolean_line"),
                (ours, None),
                (_model(_plain_network(n)), None),
                (_model(QuantumCircuit(K)), None),
            ]
            cells = [_summary(circuit, backend.target, level, method) for circuit, method in forms]
            rows.append([backend.name, n, level, 3 * K * (n - K), *cells])
        searches = [partial(line_layout, backend.target, n) for n in (10, 30, 90, 100)]
        times.append([backend.name, *(duration(time_once(search)) for search in searches)])
    header = ["Device", "n", "Level", "3k(n-k)", "`SwapNetwork`, `boolean_line`"]
    header += ["`SwapNetwork`, default layout", "RXX RYY RZZ, default layout", "Frozen model"]
    return "\n\n".join(
        [
            f"An unbound phase model that selects k = {K} of n qubits and measures them. Each cell "
            "gives two-qubit gates / two-qubit depth / estimated error, which is one minus the "
            "product of the calibrated fidelities of all gates and measurements.",
            table(header, rows),
            "The time that `line_layout` takes:",
            table(["Device", "10 qubits", "30", "90", "100"], times),
        ]
    )
