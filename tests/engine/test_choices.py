"""Typical jobs get the fast paths. Every path is exact, so no other test would notice."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import SparsePauliOp

from qiskit_boolean_vqml import (
    EnsembleQNN,
    FastEstimator,
    FastSampler,
    JuntaQNN,
    LinearQNN,
    PhaseEmbedding,
)
from qiskit_boolean_vqml._utils.limits import memory_limit
from qiskit_boolean_vqml.engine import expectations
from qiskit_boolean_vqml.engine.batch import Batch
from qiskit_boolean_vqml.engine.frontend.tape import Gate, Tape
from qiskit_boolean_vqml.engine.plans.light_cone import MeasuredTape
from qiskit_boolean_vqml.engine.plans.planner import Planner, planner_for
from qiskit_boolean_vqml.library import default_ansatz


@pytest.fixture
def calls(monkeypatch):
    """Record the method, plan, members and rows of each call to the engine."""
    recorded = []
    methods = dict(vars(Batch))
    for name in ("values", "pullback", "loss", "jacobian"):

        def spy(self, *arguments, name=name):
            recorded.append((name, self.plan.name, self.members, self.num_rows))
            return methods[name](self, *arguments)

        monkeypatch.setattr(Batch, name, spy)
    return recorded


def step(qnn, rows):
    X = np.random.default_rng(0).integers(2, size=(rows, qnn.num_inputs))
    qnn.objective(X, X[:, 0])(qnn.initial_weights(0))


def layered(qubits, reps, entanglement="linear"):
    ansatz = efficient_su2(qubits, reps=reps, entanglement=entanglement)
    return LinearQNN("qrac", ansatz, SparsePauliOp("Z" * qubits))


@pytest.mark.parametrize(
    ("qnn", "rows", "plan"),
    [
        (layered(4, 3), 500, "operator"),
        (layered(5, 10, "full"), 2000, "operator"),
        (layered(12, 2), 256, "sweep"),
        (layered(60, 2), 256, "sweep"),
        (JuntaQNN(16, 2), 256, "sweep"),
        (layered(9, 8, "full"), 32, "statevector"),
    ],
)
def test_one_circuit_gets_its_plan_and_one_fused_pass(qnn, rows, plan, calls):
    step(qnn, rows)
    assert [call[:2] for call in calls] == [("loss", plan)]


def test_like_members_run_together_on_their_truth_tables(calls):
    member, rng = LinearQNN(PhaseEmbedding(3), default_ansatz(3)), np.random.default_rng(0)
    step(EnsembleQNN([member.with_bits(rng.permutation(20)[:3], 20) for _ in range(50)]), 1000)
    assert [(name, members, rows) for name, _, members, rows in calls] == [
        ("values", 50, 8),
        ("pullback", 50, 8),
    ]


def test_members_built_apart_are_found_alike(calls):
    members = [LinearQNN("qrac", default_ansatz(1), bits=range(i, i + 3)) for i in range(6)]
    step(EnsembleQNN(members), 100)
    assert {members for _, _, members, _ in calls} == {6}


def test_equal_rows_are_simulated_once(calls):
    step(layered(2, 2), 5000)
    assert calls[0][3] == 64


def test_separate_deep_circuits_are_simulated_apart(calls):
    block, circuit = efficient_su2(8, reps=6, entanglement="full"), QuantumCircuit(32)
    for start in range(0, 32, 8):
        circuit.compose(block, range(start, start + 8), inplace=True)
    labels = ["I" * start + "Z" * 8 + "I" * (24 - start) for start in range(0, 32, 8)]
    FastEstimator().run([(circuit, labels, np.ones(circuit.num_parameters))])
    assert [plan for _, plan, _, _ in calls] == ["statevector"] * 4


@pytest.mark.parametrize("name", ["operator", "sweep", "statevector"])
@pytest.mark.parametrize(
    "gates",
    [
        [Gate("unheard of", (0,))],
        [Gate("unheard of", (0, 1))],
        [Gate("cx", (0, 1)), Gate("unheard of", (0,))],
    ],
)
def test_an_unknown_kind_of_gate_raises_in_every_plan(name, gates):
    letters = np.array([[3, 3]], dtype=np.uint8)
    planner = planner_for(MeasuredTape.of(Tape(2, 0, 0, tuple(gates)), letters, 1))
    with pytest.raises(NotImplementedError, match="unheard of"):
        getattr(planner, name).compiled()


@pytest.mark.parametrize("text", ["8G", "0", "nan", ""])
def test_a_memory_limit_that_is_no_size_is_named(monkeypatch, text):
    monkeypatch.setenv("BOOLEAN_VQML_MEMORY_GIB", text)
    with pytest.raises(ValueError, match="BOOLEAN_VQML_MEMORY_GIB must be a positive number"):
        memory_limit.__wrapped__()


def test_a_short_job_is_not_made_to_wait_for_a_search_over_splits(monkeypatch):
    monkeypatch.setattr(Planner, "_grouping", property(lambda _: pytest.fail("it searched")))
    circuit = efficient_su2(18, reps=4, entanglement="circular")
    fields = SparsePauliOp.from_sparse_list([("X", [qubit], 1) for qubit in range(18)], 18)
    (result,) = FastEstimator().run([(circuit, fields, np.zeros(circuit.num_parameters))]).result()
    assert result.data.evs == pytest.approx(0)


def test_a_few_qubits_of_a_pure_state_are_sampled_if_the_state_fits(monkeypatch):
    monkeypatch.setattr(expectations, "_BYTES_PER_Z_STRING", 1e30)
    circuit = QuantumCircuit(8, 2)
    circuit.x(0)
    circuit.cx(range(7), range(1, 8))
    circuit.ry(0.5, range(6))
    circuit.measure([6, 7], [0, 1])
    assert FastSampler().run([circuit], shots=8).result()[0].data.c.get_counts() == {"11": 8}
