import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
import rustworkx as rx
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Measure
from qiskit.circuit.library import CZGate
from qiskit.quantum_info import Operator
from qiskit.transpiler import CouplingMap, InstructionProperties, Target, TranspilerError
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeManilaV2, FakeSherbrooke

from qiskit_boolean_vqml import SwapNetwork, line_layout


@pytest.fixture(scope="module", params=[FakeFez, FakeSherbrooke])
def target(request):
    return request.param().target


def couplers(target):
    errors = {}
    for pair, properties in target["cz" if "cz" in target else "ecr"].items():
        errors[pair] = errors[pair[::-1]] = properties.error
    return {pair: error for pair, error in errors.items() if error < 1}


def readout(target, qubits):
    return np.array([target["measure"][qubit,].error for qubit in qubits])


def chain(gate_errors, readout_errors):
    target = Target(num_qubits=len(readout_errors))
    gates = {(q, q + 1): InstructionProperties(error=e) for q, e in enumerate(gate_errors)}
    reads = {(q,): InstructionProperties(error=e) for q, e in enumerate(readout_errors)}
    target.add_instruction(CZGate(), gates)
    target.add_instruction(Measure(), reads)
    return target


@pytest.mark.parametrize("length", [2, 5, 12])
def test_short_lines_are_as_good_as_an_exhaustive_search_finds(target, length):
    errors = couplers(target)

    def cost(line):
        gates = np.array([errors[pair] for pair in pairwise(line)])
        return -np.log1p(-gates).sum() - np.log1p(-readout(target, line)).sum()

    graph = rx.PyGraph(multigraph=False)
    graph.extend_from_edge_list(list(errors))
    path = rx.generators.path_graph(length)
    matches = rx.vf2_mapping(graph, path, subgraph=True, induced=False, id_order=False)
    best = min(cost(sorted(match, key=match.__getitem__)) for match in matches)
    assert cost(line_layout(target, length)) <= 1.02 * best


@pytest.mark.parametrize("length", [1, 40, 90])
def test_lines_use_only_working_couplers(target, length):
    line = line_layout(target, length)
    assert len(set(line)) == len(line) == length
    assert set(pairwise(line)) <= set(couplers(target))


def test_a_hundred_qubits_fit_on_fez():
    target = FakeFez().target
    line = line_layout(target, 100)
    assert len(set(line)) == 100
    assert set(pairwise(line)) <= set(couplers(target))


def test_the_better_end_comes_first():
    errors = [0.09, 0.08, 0.05, 0.03, 0.02, 0.01]
    assert line_layout(chain([0.01] * 5, errors), 6) == [5, 4, 3, 2, 1, 0]
    assert line_layout(chain([0.01] * 5, errors[::-1]), 6) == [0, 1, 2, 3, 4, 5]
    one_good_qubit = chain([0.01] * 5, [0.001, 0.2, 0.2, 0.02, 0.02, 0.02])
    assert line_layout(one_good_qubit, 6, num_measured=1)[0] == 0
    assert line_layout(one_good_qubit, 6, num_measured=3)[0] == 5


def test_missing_calibration_is_a_last_resort():
    target = chain([None, 0.02, 0.03], [0.01] * 4)
    assert sorted(line_layout(target, 3)) == [1, 2, 3]
    assert sorted(line_layout(target, 4)) == [0, 1, 2, 3]
    assert line_layout(chain([None] * 2, [None] * 3), 3) in ([0, 1, 2], [2, 1, 0])
    assert len(set(line_layout(AerSimulator(), 12))) == 12


def test_impossible_lines_are_refused():
    with pytest.raises(ValueError, match="no line of 3"):
        line_layout(chain([0.01, 1.0, 0.01], [0.01] * 4), 3)
    star = Target.from_configuration(["cx"], coupling_map=CouplingMap([(0, 1), (0, 2), (0, 3)]))
    with pytest.raises(ValueError, match="no line of 4"):
        line_layout(star, 4)
    with pytest.raises(ValueError, match="num_qubits"):
        line_layout(star, 0)
    with pytest.raises(ValueError, match="num_measured"):
        line_layout(star, 2, num_measured=3)
    with pytest.raises(TranspilerError, match="no line of 4"):
        transpile(QuantumCircuit(4), target=star, layout_method="boolean_line")


@pytest.mark.parametrize("level", [1, 2, 3])
def test_the_swap_network_needs_no_routing(target, level):
    n, k = 16, 3
    isa = transpile(
        SwapNetwork(n, k), target=target, layout_method="boolean_line", optimization_level=level
    )
    line = isa.layout.initial_index_layout(filter_ancillas=True)
    assert isa.layout.final_index_layout() == line
    assert set(pairwise(line)) <= set(couplers(target))
    assert isa.num_nonlocal_gates() <= 3 * k * (n - k)
    assert readout(target, line[:k]).sum() <= readout(target, line[-k:]).sum()


@pytest.mark.parametrize("pairs", [[(3, 0), (0, 4), (4, 1)], [(0, 1), (1, 2), (2, 0), (0, 4)]])
def test_any_circuit_keeps_its_meaning(pairs):
    circuit = QuantumCircuit(5)
    for first, second in pairs:
        circuit.ry(0.3 + first, first)
        circuit.cx(first, second)
    isa = transpile(circuit, FakeManilaV2(), layout_method="boolean_line", seed_transpiler=0)
    assert Operator.from_circuit(isa).equiv(Operator(circuit))
    assert (isa.num_nonlocal_gates() == len(pairs)) == (len(pairs) == 3)


def test_the_plugin_follows_measurements_and_the_callers_choices():
    network = SwapNetwork(5, 1)
    manila = FakeManilaV2()

    def layout(circuit, **settings):
        isa = transpile(circuit, layout_method="boolean_line", **settings)
        return isa.layout.initial_index_layout(filter_ancillas=True)

    better = min([0, 4], key=lambda qubit: readout(manila.target, [qubit])[0])
    for read in (0, 4):
        measured = QuantumCircuit(5, 1).compose(network)
        measured.measure(read, 0)
        assert layout(measured, backend=manila)[read] == better
    assert layout(network, backend=manila, initial_layout=[1, 0, 2, 3, 4]) == [1, 0, 2, 3, 4]
    wiring = [[0, 2], [2, 4], [4, 1], [1, 3]]
    assert layout(network, coupling_map=wiring) in ([0, 2, 4, 1, 3], [3, 1, 4, 2, 0])
    assert transpile(network, AerSimulator(), layout_method="boolean_line").num_qubits >= 5


def test_an_unrelated_transpile_stays_light():
    script = """
import sys
import qiskit_boolean_vqml.transpiler.plugin
assert not {"numba", "sklearn", "qiskit_ibm_runtime", "qiskit_aer"} & set(sys.modules)
ours = {name for name in sys.modules if name.startswith("qiskit_boolean_vqml")}
from qiskit import QuantumCircuit, transpile
# Qiskit now imports Runtime by itself, for Runtime's own translation plugins.
transpile(QuantumCircuit(2), coupling_map=[[0, 1]])
assert not {"numba", "sklearn"} & set(sys.modules)
assert ours == {name for name in sys.modules if name.startswith("qiskit_boolean_vqml")}
"""
    subprocess.run([sys.executable, "-c", script], check=True)
