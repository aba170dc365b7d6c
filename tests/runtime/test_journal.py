import json
import platform
import shutil
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qiskit_boolean_vqml import PackingEstimator, load, train
from qiskit_boolean_vqml.runtime.cost import BudgetExceededError, Cost
from tests.runtime.fake_service import Api, remote_backend
from tests.runtime.format_1 import programs
from tests.runtime.format_2 import programs as programs_2

FORMAT_1 = Path(__file__).with_name("journal_format_1.jsonl")
OBSERVABLES = [[{"ZZ": 1, "IZ": 0.5}], [{"XY": 1}]]


def work(name="a", scale=2.0, values=(0.4, 0.7), observables=OBSERVABLES):
    inner = QuantumCircuit(2)
    inner.cry(scale * Parameter(name), 0, 1)
    circuit = QuantumCircuit(2)
    circuit.rx(1.0, 0)
    circuit.append(inner.to_gate(), [0, 1])
    return [(circuit, observables, np.array(values)[:, None])]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


def estimator(path, **settings):
    return PackingEstimator(AerSimulator(), journal=path, **{"precision": 0.05} | settings)


def values(estimator, pubs=None):
    data = estimator.run(pubs or work()).result()[0].data
    return data.evs.tolist(), data.stds.tolist()


def test_a_rerun_replays_each_request_in_turn_and_pays_for_the_rest(path):
    first = estimator(path)
    samples = [values(first), values(first)]
    assert samples[0] != samples[1]
    rerun = estimator(path)
    assert rerun.plan(work()) == Cost()
    assert [values(rerun), values(rerun)] == samples
    assert rerun.usage == Cost()
    assert values(rerun) not in samples
    assert rerun.usage == Cost(circuits=1, jobs=1, shots=400)
    assert values(estimator(path.with_name("new.jsonl"))) not in samples


def test_keys_follow_the_logical_content_only(path):
    values(estimator(path))
    assert estimator(path, gap=3, max_copies=1, seed=5).plan(work(name="z")) == Cost()
    assert estimator(path, options={"environment": {"job_tags": ["x"]}}).plan(work()) == Cost()
    assert estimator(path, max_copies=1).plan(work(values=(0.7, 0.5, 0.4))).circuits == 2
    for other in (work(scale=2.001), work(values=(0.4, 0.7 + 1e-15)), work(observables="YY")):
        assert estimator(path).plan(other).jobs == 1
    assert estimator(path, precision=0.04).plan(work()).jobs == 1
    assert estimator(path, options={"resilience_level": 1}).plan(work()).jobs == 1
    settings = {"precision": 0.05, "options": {"resilience_level": 0}}
    assert PackingEstimator(FakeManilaV2(), journal=path, **settings).plan(work()).jobs == 1


def test_a_new_calibration_loses_nothing(path):
    expected = values(PackingEstimator(FakeManilaV2(), journal=path, precision=0.1))
    recalibrated = FakeManilaV2()
    for pair in ((0, 1), (1, 0), (3, 4), (4, 3)):
        recalibrated.target["cx"][pair].error = 1.0
    rerun = PackingEstimator(recalibrated, journal=path, precision=0.1)
    assert values(rerun) == expected
    assert rerun.usage == Cost()


def test_the_budget_counts_the_whole_journal(path):
    values(estimator(path))
    rerun = estimator(path, max_shots=799)
    values(rerun)
    with pytest.raises(BudgetExceededError):
        values(rerun)
    assert rerun.usage == Cost()


def test_drawn_seeds_are_replayed_in_order(path):
    first, rerun = estimator(path), estimator(path)
    seeds = [first.seed_run(None), first.seed_run(7), first.seed_run(None)]
    assert len(set(seeds)) == 3
    assert [rerun.seed_run(None), rerun.seed_run(7), rerun.seed_run(None)] == seeds


def test_a_runs_seed_fixes_its_shot_noise():
    device = estimator(None)
    samples = []
    for seed in (3, 3, 4):
        device.seed_run(seed)
        samples.append(values(device))
    assert samples[0] == samples[1] != samples[2]


def test_a_file_cut_at_any_byte_still_opens_and_is_only_appended_to(path):
    values(estimator(path))
    whole = path.read_bytes()
    for cut in [*range(0, len(whole), 97), 20, whole.index(b"\n")]:
        path.write_bytes(whole[:cut])
        expected = values(estimator(path))
        assert path.read_bytes().startswith(whole[:cut])
        assert values(estimator(path)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n", "something else"),
        ('{"weights": [1]}', "something else"),
        ('{"journal": "qiskit-boolean-vqml", "format": 3}\n', "format 3"),
    ],
)
def test_other_files_are_refused_and_left_alone(path, content, message):
    path.write_text(content)
    with pytest.raises(ValueError, match=message):
        estimator(path)
    assert path.read_text() == content


def test_noise_models_are_told_apart_and_recognised(path):
    for chance, jobs in ((0.001, 1), (0.3, 1), (0.001, 0)):
        noise = NoiseModel()
        noise.add_all_qubit_readout_error(
            ReadoutError([[1 - chance, chance], [chance, 1 - chance]])
        )
        options = {"resilience_level": 0}
        device = PackingEstimator(AerSimulator(noise_model=noise), journal=path, options=options)
        assert values(device, [(QuantumCircuit(1), "Z")])[0] == pytest.approx(
            1 - 2 * chance, abs=0.06
        )
        assert device.usage.jobs == jobs


def test_a_budgeted_call_is_replayed_whatever_the_new_calibration(path):
    qnn, X, weights = programs.network()
    recalibrated = FakeManilaV2()
    recalibrated.target["measure"][2,].error = 0.3
    devices = [PackingEstimator(each, journal=path) for each in (FakeManilaV2(), recalibrated)]
    runs = [qnn.on(device, shots=5000).forward(X, weights, return_std=True) for device in devices]
    np.testing.assert_array_equal(*runs)
    assert devices[1].usage == Cost()


def test_all_that_release_0_1_paid_for_is_answered(path):
    folder = Path(programs.__file__).parent
    shutil.copy(folder / "finished.jsonl", path)
    device = PackingEstimator(FakeManilaV2(), journal=path)
    expected = json.loads((folder / "finished.json").read_text())
    # Other processors round the random starting weights differently.
    is_x86 = platform.machine() in ("x86_64", "AMD64")
    for name, found in programs.run_all(device, with_training=is_x86).items():
        np.testing.assert_allclose(found, expected[name], rtol=0.1 if "error" in name else 1e-12)
    assert device.usage == Cost()
    values(device)
    assert PackingEstimator(FakeManilaV2(), journal=path).plan(work()) == Cost()


def test_format_1_answers_under_a_budget_and_never_makes_new_work_dearer(path):
    folder = Path(programs.__file__).parent
    shutil.copy(folder / "finished.jsonl", path)
    model, held = load(folder / "model.json"), PackingEstimator(FakeManilaV2(), journal=path)
    assert model.on(held, seconds=30).plan([[0, 1], [1, 1]]) == Cost()
    rows = [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert model.on(held).plan(rows).shots <= model.on(FakeManilaV2()).plan(rows).shots


def test_a_job_that_release_0_1_left_in_the_queue_is_collected(path, tmp_path):
    api = Api(tmp_path / "service")
    qnn, X, weights = programs.network()
    with zipfile.ZipFile(Path(programs.__file__).with_name("queued.zip")) as files:
        files.extractall(tmp_path)
    device = PackingEstimator(remote_backend(api), journal=path, precision=0.05)
    assert device.plan(qnn.pubs(X, weights)) == Cost()
    np.testing.assert_allclose(
        qnn.on(device).forward(X, weights), qnn.forward(X, weights), atol=0.2
    )
    assert len(api.jobs) == 1


def test_a_format_1_journal_still_answers(path):
    shutil.copy(FORMAT_1, path)
    records = [json.loads(line) for line in FORMAT_1.read_text().splitlines()]
    rerun = PackingEstimator(FakeManilaV2(), journal=path, precision=0.05)
    assert rerun.seed_run(None) == records[1]["seed"]
    evs, _ = values(rerun)
    assert rerun.usage == Cost()
    assert evs[1] == [
        stored[0][0] for stored in records[-1]["copies"].values() if len(stored[0]) == 1
    ]


def test_equal_calls_in_flight_do_not_share_a_result_of_format_1(path):
    shutil.copy(FORMAT_1, path)
    rerun = PackingEstimator(FakeManilaV2(), journal=path, precision=0.05)
    jobs = [rerun.run(work()) for _ in range(2)]
    first, second = (job.result()[0].data.evs for job in jobs)
    assert rerun.usage.jobs == 1 and not np.array_equal(first, second)


def test_training_on_a_twin_is_replayed_without_a_seed_and_after_a_recalibration(path, tmp_path):
    api = Api(tmp_path / "service")
    qnn, X, weights = programs.network()

    def device():
        return PackingEstimator(remote_backend(api), journal=path, precision=0.1)

    def script():
        weights = train(qnn.on(device().twin()), X, [0.5, -0.5], max_iter=5).weights
        return qnn.on(device()).forward(X, weights)

    def recalibrate():
        for qubit in api.properties["qubits"]:
            for entry in qubit:
                entry["value"] *= 1.1 if entry["name"] in ("readout_error", "T1") else 1

    unused = qnn.on(device().twin()).forward(X, weights)
    recalibrate()  # nothing that was paid for hangs on that twin, so the next is up to date
    assert not np.array_equal(qnn.on(device().twin()).forward(X, weights), unused)
    first = script()
    recalibrate()
    api.properties["qubits"][2].append(
        api.properties["qubits"][2][0] | {"name": "operational", "unit": "", "value": 0}
    )
    with pytest.warns(UserWarning, match="recalibrated"):
        np.testing.assert_array_equal(script(), first)
    assert len(api.jobs) == 1


def test_a_small_job_limit_leaves_room_for_the_calibration():
    qnn, X, weights = programs.network()
    device = PackingEstimator(FakeManilaV2(), max_circuits_per_job=20)
    assert 4000 < qnn.on(device, shots=5000).plan(X, weights).shots <= 5000


def test_all_that_release_0_2_paid_for_is_answered(path, tmp_path):
    folder, api = Path(programs_2.__file__).parent, Api(tmp_path / "service")
    shutil.copy(folder / "finished.jsonl", path)
    found = programs_2.run_all(PackingEstimator(remote_backend(api), journal=path))
    for name, expected in json.loads((folder / "finished.json").read_text()).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-9, atol=1e-12)
    assert not api.jobs


def test_twins_follow_their_seeds_and_calibration_until_a_job_relies_on_them(path, tmp_path):
    api = Api(tmp_path / "service")
    devices = [PackingEstimator(remote_backend(api), journal=path, seed=seed) for seed in (1, 2)]
    seeds = {device.twin().seed for device in devices for _ in range(2)}
    assert len(seeds) == 4
    values(estimator(path))  # a rehearsal on Aer
    for entry in api.properties["qubits"][1]:
        entry["value"] *= 1.1
    with warnings.catch_warnings(action="error"):
        assert PackingEstimator(remote_backend(api), journal=path).twin().seed not in seeds
