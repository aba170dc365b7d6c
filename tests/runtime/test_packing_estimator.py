import copy
import pickle

import numpy as np
import pytest
import rustworkx as rx
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Gate, Parameter
from qiskit.circuit.library import RYGate, UnitaryGate, efficient_su2
from qiskit.circuit.random import random_circuit
from qiskit.primitives import StatevectorEstimator
from qiskit.providers import BackendV2, Options
from qiskit.quantum_info import SparseObservable, SparsePauliOp, random_pauli_list, random_unitary
from qiskit.transpiler import CouplingMap, PassManager, Target
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error
from qiskit_ibm_runtime import Batch, Session
from qiskit_ibm_runtime.fake_provider import (
    FakeCairoV2,
    FakeFez,
    FakeFractionalBackend,
    FakeKyoto,
    FakeManilaV2,
    FakeMiami,
    FakeNairobiV2,
    FakeSherbrooke,
)
from qiskit_ibm_runtime.utils import validate_isa_circuits

from qiskit_boolean_vqml import PackingEstimator, runtime_batch, runtime_session
from qiskit_boolean_vqml.runtime.cost import BudgetExceededError, Cost
from qiskit_boolean_vqml.runtime.samplers import LocalSampler, join_lanes
from tests.runtime.fake_service import Api, remote_backend

PLAIN = {"resilience_level": 0}
MANILA = FakeManilaV2()


def noise_free(backend):
    return AerSimulator.from_backend(backend, noise_model=None)


def layered(num_qubits, bindings, observables=None, entanglement="linear", seed=0):
    circuit = efficient_su2(num_qubits, reps=1, entanglement=entanglement)
    values = np.random.default_rng(seed).uniform(-3, 3, (bindings, circuit.num_parameters))
    return circuit, observables or "Z" * num_qubits, values


def assert_exact(estimator, pubs, tolerance=5):
    results = estimator.run(pubs).result()
    for result, exact in zip(results, StatevectorEstimator().run(pubs).result(), strict=True):
        assert result.data.evs.shape == result.data.stds.shape == exact.data.evs.shape
        slack = tolerance * result.data.stds + 10 / result.metadata["shots"]
        assert (np.abs(result.data.evs - exact.data.evs) <= slack).all()
    return results


@pytest.fixture
def submitted(monkeypatch):
    """The packed circuits that reach a sampler."""
    pubs, run = [], LocalSampler.__call__

    def spy(self, new, *arguments):
        pubs.extend(circuit for circuit, _ in join_lanes(new)[0])
        return run(self, new, *arguments)

    monkeypatch.setattr(LocalSampler, "__call__", spy)
    return pubs


def test_results_keep_the_callers_shapes_and_order():
    circuit, _, values = layered(2, 3)
    labels = ["XI", "ZZ", "YX"]
    bell = QuantumCircuit(2)
    bell.h(0)
    bell.cx(0, 1)
    pubs = [
        (circuit, [[label] for label in labels], values),
        (bell, {"ZZ": 1.0, "XX": -2.0, "II": 0.5}),
        (circuit, labels, values),
        (circuit, labels, values[:, None]),
        (circuit, "ZY", values[0], 0.05),
        (QuantumCircuit(3), ["IZI", "III"]),
    ]
    results = assert_exact(PackingEstimator(AerSimulator(), seed=0), pubs)
    assert [result.metadata["shots"] for result in results] == [4096] * 4 + [400, 4096]


def test_what_needs_no_shots_costs_none():
    circuit, _, values = layered(2, 3)
    estimator = PackingEstimator(MANILA)
    empty, constant = estimator.run([(circuit, "ZZ", values[:0]), (circuit, "II", values)]).result()
    assert empty.data.evs.shape == (0,)
    assert constant.data.evs.tolist() == [1, 1, 1]
    assert len(estimator.run([]).result()) == 0
    assert estimator.usage == Cost()


def test_projectors_and_final_measurements_are_taken():
    circuit = QuantumCircuit(2)
    circuit.x(0)
    circuit.measure_all()
    job = PackingEstimator(AerSimulator()).run([(circuit, SparseObservable("01"))])
    assert job.result()[0].data.evs == 1


@pytest.mark.parametrize("level", range(4))
@pytest.mark.parametrize("device", [FakeNairobiV2, FakeCairoV2])
def test_random_circuits_are_routed_packed_and_read_correctly(device, level, submitted):
    pubs = []
    for seed in range(3 * level, 3 * level + 3):
        width = 2 + seed % 3
        circuit = random_circuit(width, 3, max_operands=min(width, 3), seed=seed)
        circuit.swap(0, width - 1)
        circuit.append(UnitaryGate(random_unitary(4, seed=seed)), [1, 0])
        circuit.crx(Parameter("t") * 2 + 1, 0, 1)
        paulis = random_pauli_list(width, 2, seed=seed, phase=False)
        pubs.append((circuit, SparsePauliOp(paulis, [1, -0.5]), [[0.3], [2.0]]))
    backend = noise_free(device())
    estimator = PackingEstimator(backend, seed=0, precision=0.03, optimization_level=level)
    assert_exact(estimator, pubs)
    validate_isa_circuits(submitted, backend.target)


def test_one_way_couplers_and_fractional_gates_give_isa_circuits(submitted):
    for backend in map(noise_free, (FakeSherbrooke(), FakeFractionalBackend())):
        submitted.clear()
        pubs = [layered(3, 8, "XYZ"), layered(4, 2, entanglement="full")]
        assert_exact(PackingEstimator(backend, seed=0, precision=0.05), pubs)
        validate_isa_circuits(submitted, backend.target)


@pytest.mark.parametrize("gap", [0, 1, 2])
def test_copies_lie_on_good_lines_and_keep_their_gap(gap, submitted):
    backend = noise_free(FakeFez())
    estimator = PackingEstimator(backend, gap=gap, precision=0.5)
    estimator.run([layered(3, 60)]).result()
    [circuit] = submitted
    validate_isa_circuits([circuit], backend.target)
    pairs = [
        tuple(circuit.find_bit(qubit).index for qubit in gate.qubits)
        for gate in circuit.get_instructions("cz")
    ]
    graph = rx.PyGraph()
    graph.extend_from_edge_list(pairs)
    slots = [sorted(slot) for slot in rx.connected_components(graph) if len(slot) > 1]
    assert {len(slot) for slot in slots} == {3}
    assert len(pairs) == 2 * len(slots) >= 2 * 20
    assert max(backend.target["cz"][pair].error for pair in pairs) < 0.1
    distance = backend.coupling_map.distance_matrix
    apart = min(distance[np.ix_(a, b)].min() for a in slots for b in slots if a != b)
    assert apart > gap


def test_each_copy_takes_its_share_of_the_device():
    estimator = PackingEstimator(FakeFez(), options=PLAIN)
    together = estimator.plan([layered(3, 960)])
    assert together.circuits <= 32
    assert estimator.plan([layered(3, 8, seed=seed) for seed in range(120)]) == together
    three_bases = layered(3, 320, [["XXX"], ["YYI"], ["IYY"], ["ZZZ"]])
    assert estimator.plan([three_bases]).shots <= 1.1 * together.shots
    assert estimator.plan([layered(3, 1)]).shots <= together.shots / 900


def test_seconds_follow_the_devices_repetition_delay():
    for backend, delay in ((FakeFez(), 250e-6), (FakeMiami(), 4e-3)):
        cost = PackingEstimator(backend).plan([layered(3, 100)])
        assert cost.seconds == pytest.approx(2 + delay * cost.shots, rel=0.03)


def test_unentangled_circuits_may_fill_a_device_that_has_no_such_line():
    circuit = QuantumCircuit(7)
    circuit.x([1, 4])
    labels = ["I" * qubit + "Z" + "I" * (6 - qubit) for qubit in range(7)]
    assert_exact(PackingEstimator(noise_free(FakeNairobiV2())), [(circuit, labels)])
    assert_exact(PackingEstimator(noise_free(FakeNairobiV2()), seed=0), [layered(7, 1)])


def test_each_distinct_circuit_is_transpiled_once_whatever_its_names(monkeypatch):
    runs, run = [], PassManager.run
    monkeypatch.setattr(
        PassManager, "run", lambda *args, **kw: runs.append(args) or run(*args, **kw)
    )
    estimator = PackingEstimator(MANILA)
    for prefix in "abc":
        estimator.plan([(efficient_su2(2, reps=1, parameter_prefix=prefix), "ZZ", np.ones(8))] * 2)
    assert len(runs) == 1


def test_circuits_that_differ_only_slightly_are_not_confused():
    x = Parameter("x")
    pubs = []
    for angle in (5 - x, abs(5 - x), x.log(), 1 / x, x * x):
        circuit = QuantumCircuit(1)
        circuit.ry(angle, 0)
        pubs.append((circuit, "X", [[6.0], [2.0]]))
    for state in (0, 1):
        circuit = QuantumCircuit(2)
        circuit.append(RYGate(x).control(ctrl_state=state, annotated=True), [0, 1])
        pubs.append((circuit, "XI", [[6.0], [2.0]]))
    assert_exact(PackingEstimator(AerSimulator(), seed=0), pubs)


def test_a_circuit_that_is_already_laid_out_stays_on_its_qubits(submitted):
    circuit, _, values = layered(2, 2)
    isa = transpile(circuit, MANILA, initial_layout=[4, 3], seed_transpiler=0)
    pub = (isa, SparsePauliOp("ZX").apply_layout(isa.layout), values)
    assert_exact(PackingEstimator(noise_free(MANILA), seed=0), [pub])
    [packed] = submitted
    assert {packed.find_bit(qubit).index for gate in packed for qubit in gate.qubits} == {3, 4}


def test_a_wide_circuit_runs_on_a_bare_simulator():
    ghz = QuantumCircuit(60)
    ghz.ry(1.0, 0)
    ghz.cx(range(59), range(1, 60))
    pub = (ghz, ["X" * 60, "Z" + "I" * 59])
    result = PackingEstimator(AerSimulator(), seed=0, precision=0.03).run([pub]).result()
    np.testing.assert_allclose(result[0].data.evs, [np.sin(1), np.cos(1)], atol=0.1)


@pytest.mark.parametrize(
    "options",
    [
        PLAIN,
        {},
        {"resilience_level": 2},
        {"twirling": {"enable_gates": True, "num_randomizations": 3}},
        {"twirling": {"shots_per_randomization": 300}},
        {"twirling": {"shots_per_randomization": 300, "num_randomizations": 2}},
        {"resilience": {"zne_mitigation": True, "zne": {"noise_factors": [1, 3, 5, 7]}}, **PLAIN},
        {"dynamical_decoupling": {"enable": True}, **PLAIN},
    ],
)
def test_the_plan_is_what_runtime_runs(options, tmp_path):
    api = Api(tmp_path)
    estimator = PackingEstimator(
        remote_backend(api), precision=1000**-0.5, options=options, max_circuits_per_job=6
    )
    pubs = [layered(2, 5)]
    plan = estimator.plan(pubs)
    assert api.programs == []
    assert_exact(estimator, pubs, tolerance=6)
    items = [(program.shots, item) for program in api.programs for item in program.items]
    circuits = sum(item.shape[-1] for _, item in items)
    assert plan == estimator.usage == Cost(circuits, len(api.jobs), api.paid_shots)
    assert hasattr(items[0][1], "samplex") == (options.get("resilience_level") != 0)
    if "dynamical_decoupling" in options:
        assert "delay" in items[0][1].circuit.count_ops()


@pytest.mark.parametrize(
    ("limit", "jobs"),
    [
        ({"max_circuits_per_job": 2}, 3),
        ({"max_shots_per_job": 1200}, 2),
        ({"max_bytes_per_job": 270}, 5),
    ],
)
def test_work_is_split_under_the_job_limits_and_returns_in_order(limit, jobs):
    estimator = PackingEstimator(AerSimulator(), precision=0.05, max_copies=2, seed=0, **limit)
    assert_exact(estimator, [layered(2, 4), layered(2, 6, "XY", seed=1)])
    assert estimator.usage == Cost(circuits=5, jobs=jobs, shots=2000)


def test_the_budget_stops_before_the_work_that_would_pass_it(submitted):
    estimator = PackingEstimator(AerSimulator(), precision=0.1, max_shots=250)
    for _ in range(2):
        estimator.run([layered(2, 1)]).result()
    with pytest.raises(BudgetExceededError, match="max_shots=250"):
        estimator.run([layered(2, 1)])
    assert estimator.usage.shots == 200
    assert len(submitted) == 2


@pytest.mark.parametrize("options", [PLAIN, {}])
def test_noise_is_fresh_for_each_pub_and_call_and_fixed_by_the_seed(options):
    def samples(seed):
        estimator = PackingEstimator(MANILA, seed=seed, options=options, precision=0.05)
        pubs = [layered(2, 1, [["ZZ"], ["IZ"], ["ZI"]])] * 3 + [
            layered(5, 1, [["IIZZZ"], ["ZZIII"]])
        ] * 2
        results = [result for _ in range(2) for result in estimator.run(pubs).result()]
        return [tuple(result.data.evs.ravel()) for result in results]

    first = samples(1)
    assert len(set(first)) == len(first)
    assert samples(1) == first != samples(2)


@pytest.mark.parametrize("level", range(3))
def test_standard_errors_of_sums_match_the_spread(level):
    noise = NoiseModel()
    noise.add_all_qubit_readout_error(ReadoutError([[0.95, 0.05], [0.05, 0.95]]))
    circuit = QuantumCircuit(2)
    circuit.ry(0.9, 0)
    circuit.cx(0, 1)
    # The two qubits move together, so adding variances is far off for the first two.
    observables = [{"ZI": 1, "IZ": 1}, {"ZI": 1, "IZ": -1}, {"ZZ": 1}, {"XX": 2, "ZI": 1}]
    estimator = PackingEstimator(
        AerSimulator(noise_model=noise), precision=0.04, options={"resilience_level": level}, seed=0
    )
    results = estimator.run([(circuit, observables)] * 128).result()
    spread = np.std([result.data.evs for result in results], axis=0, ddof=1)
    claimed = np.sqrt(np.mean([result.data.stds**2 for result in results], axis=0))
    # The spread of 128 runs is itself uncertain by 6 percent.
    np.testing.assert_allclose(claimed, spread, rtol=0.3)
    assert np.mean(claimed / spread) == pytest.approx(1, abs=0.15)


def test_extrapolated_errors_match_the_spread_under_strong_decay():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.3, 2), ["cx", "cz", "ecr"])
    circuit = QuantumCircuit(2)
    circuit.ry(0.8, 0)
    circuit.cx(0, 1)
    options = {"resilience": {"zne_mitigation": True}, **PLAIN}
    estimator = PackingEstimator(AerSimulator(noise_model=noise), options=options, seed=0)
    results = estimator.run([(circuit, "IZ")] * 200).result()
    scores = [(result.data.evs - np.cos(0.8)) / result.data.stds for result in results]
    assert np.sqrt(np.mean(np.square(scores))) == pytest.approx(1, abs=0.17)


def test_extrapolating_an_eigenstate_stays_finite():
    estimator = PackingEstimator(AerSimulator(), options={"resilience_level": 2}, precision=0.1)
    data = estimator.run([(QuantumCircuit(2), {"ZI": 1, "IZ": 1})]).result()[0].data
    np.testing.assert_allclose([data.evs, data.stds], [2, 0], atol=1e-6)


def test_no_copy_escapes_noise_that_names_its_qubits():
    noise = NoiseModel()
    noise.add_readout_error(ReadoutError([[0, 1], [1, 0]]), [0])
    estimator = PackingEstimator(AerSimulator(noise_model=noise), options=PLAIN, precision=0.1)
    results = estimator.run([(QuantumCircuit(2), "ZZ")] * 3).result()
    assert [result.data.evs for result in results] == [-1] * 3


@pytest.mark.parametrize("kind", [Session, Batch])
def test_a_closed_mode_refuses_work(kind):
    with kind(AerSimulator()) as mode:
        estimator = PackingEstimator(mode, seed=0)
        assert_exact(estimator, [layered(2, 1)])
    estimator.close()
    opener = runtime_session if kind is Session else runtime_batch
    with opener(AerSimulator()) as device:
        assert type(device.mode) is kind
        job = device.run([layered(2, 1)])
    assert len(job.result()) == 1
    for closed in (estimator, device):
        with pytest.raises(RuntimeError, match="closed"):
            closed.run([layered(2, 1)])


class Vendor(BackendV2):
    """Another maker's device, whose gates are not IBM's."""

    max_circuits, calls = 3, 0
    target = Target.from_configuration(["rx", "ry", "rxx", "measure"], 4, CouplingMap.from_line(4))

    @classmethod
    def _default_options(cls):
        return Options(shots=1024)

    def run(self, circuits, **options):
        self.calls += 1
        validate_isa_circuits(circuits, self.target)
        return AerSimulator().run(circuits, **options | {"seed_simulator": self.calls})


def test_another_vendors_backend_really_runs_in_its_own_gates():
    vendor = Vendor(name="vendor")
    assert_exact(
        PackingEstimator(vendor, precision=0.03), [layered(3, 2, [["XYZ"], ["ZZI"]], "full")]
    )
    assert vendor.calls == 2


def test_faulty_qubits_and_couplers_are_left_alone(submitted):
    circuit, _, values = layered(2, 1)
    with pytest.raises(ValueError, match="working couplers connect at most 1"):
        PackingEstimator(FakeKyoto()).plan([(circuit, "ZZ", values)])
    backend = FakeNairobiV2()
    isa = transpile(circuit, backend, initial_layout=[0, 1], seed_transpiler=0)
    backend.target["measure"][0,].error = 1.0
    star = layered(4, 1, entanglement="full")
    PackingEstimator(backend).run(
        [(isa, SparsePauliOp("ZX").apply_layout(isa.layout), values), star]
    )
    assert len(submitted) == 3
    assert all(c.qubits[0] not in gate.qubits for c in submitted for gate in c)


def test_a_group_too_wide_for_the_engine_runs_on_aer_with_the_fakes_noise():
    ghz = QuantumCircuit(30)
    ghz.h(0)
    ghz.cx(range(29), range(1, 30))
    pubs = [(ghz, ["Z" * 30, "I" * 28 + "ZZ"])]
    device = PackingEstimator(FakeFez(), options=PLAIN, precision=0.04, max_copies=1, seed=0)
    found, expected = (each.run(pubs).result()[0].data for each in (device, device.twin()))
    assert expected.evs[0] < 0.7
    assert (np.abs(found.evs - expected.evs) < 4 * expected.stds).all()


def test_a_noise_model_that_changes_between_calls_is_followed():
    simulator = AerSimulator(noise_model=NoiseModel())
    estimator = PackingEstimator(simulator, options=PLAIN, precision=0.5)
    pubs = [(QuantumCircuit(1), "Z")]
    assert estimator.run(pubs).result()[0].data.evs == 1
    simulator.options.noise_model.add_all_qubit_readout_error(ReadoutError([[0, 1], [1, 0]]))
    for each in (estimator, estimator.twin()):
        assert each.run(pubs).result()[0].data.evs == pytest.approx(-1)


def test_progress_can_be_shown(capsys):
    PackingEstimator(AerSimulator(), progress=True).run([layered(2, 1)]).result()
    assert "Waiting" in capsys.readouterr().err


def test_clones_share_one_estimator():
    estimator = PackingEstimator(MANILA)
    assert copy.copy(estimator) is copy.deepcopy(estimator) is estimator
    with pytest.raises(TypeError, match="budget"):
        pickle.dumps(estimator)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"precision": 0}, "precision must be positive"),
        ({"precision": float("nan")}, "precision must be positive"),
        ({"gap": -1}, "gap"),
        ({"max_shots": -1}, "max_shots"),
        ({"optimization_level": 4}, "optimization_level"),
        ({"options": {"resilience": {"pec_mitigation": True}}}, "PEC"),
        ({"max_shots_per_job": 100}, "max_shots_per_job"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, message):
    with pytest.raises(ValueError, match=message):
        PackingEstimator(MANILA, **settings).plan([layered(2, 1)])


def test_bad_work_is_refused_before_anything_runs(submitted):
    opaque, measured = QuantumCircuit(1), QuantumCircuit(1, 1)
    opaque.append(Gate("mystery", 1, []), [0])
    measured.measure(0, 0)
    measured.x(0)
    circuit, label, values = layered(2, 1)
    for pub, message in [
        ((opaque, "Z"), "mystery"),
        ((measured, "Z"), "measure"),
        (layered(6, 1), "6 qubits"),
        ((circuit, label, values * np.nan), "finite"),
        ((circuit, label, np.broadcast_to(values, (3_000_000, 8))), "Split the pubs"),
    ]:
        with pytest.raises(ValueError, match=message):
            PackingEstimator(MANILA).run([layered(2, 1), pub])
    assert submitted == []
    with pytest.raises(TypeError, match="backend, Session or Batch"):
        PackingEstimator("ibm_fez")
