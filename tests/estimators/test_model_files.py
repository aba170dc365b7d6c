import json
import os
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Gate, Parameter, ParameterVector
from qiskit.circuit import library as gates
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import Operator, SparsePauliOp, random_clifford, random_unitary
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from qiskit_boolean_vqml import (
    BitEncoder,
    BooleanClassifier,
    BooleanRegressor,
    EnsembleQNN,
    FourierSpectrum,
    JuntaQNN,
    LinearQNN,
    PhaseEmbedding,
    QRACEmbedding,
    RepeatedEmbedding,
    TrainableObservable,
    load,
    save,
    synthesize,
)
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.io.stored_angles import load_angle, store_angle
from qiskit_boolean_vqml.io.stored_circuits import load_circuit, store_circuit

# Qiskit's own matrix of a PauliEvolutionGate warns.
pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
RELEASED = Path(__file__).parent / "model_files"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def table(rows=80):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "größe": rng.choice([0.5, 1.5, 2.5, np.nan], rows),
            "colour": rng.choice(["red", "NA", "blue"], rows),
            "flag": rng.random(rows) < 0.5,
        }
    )


def unusual_circuit(a, b):
    impostor = QuantumCircuit(2, name="rx", global_phase=a / 3)
    impostor.cry(a * b + 0.25, 1, 0)
    circuit = QuantumCircuit(3)
    circuit.append(impostor.to_gate(), [2, 0])
    circuit.barrier()
    circuit.delay(16, 1)
    circuit.append(gates.UnitaryGate(random_unitary(4, seed=1)), [1, 0])
    circuit.append(gates.RZGate(b.sin() ** 2).control(1, ctrl_state=0), [0, 2])
    circuit.append(gates.PauliEvolutionGate(SparsePauliOp(["XI", "ZZ"]), 0.7), [1, 2])
    circuit.append(gates.SGate().control(1, annotated=True), [2, 1])
    circuit.append(random_clifford(2, seed=2), [0, 1])
    return circuit


def qnns():
    # These names sort differently from the order in which the gates use them.
    odd = [Parameter(name) for name in ("w[10]", "w[2]")]
    linear = LinearQNN(
        QRACEmbedding(4), gates.efficient_su2(2), TrainableObservable(["XY", "ZI"], 2)
    )
    target = FourierSpectrum(4, {(0, 3): 0.5, (1,): -2.0})
    return {
        "unusual gates": LinearQNN(PhaseEmbedding(3), unusual_circuit(*odd), bits=[3, 0, 3]),
        "re-uploading": LinearQNN(RepeatedEmbedding(4, 2, blocks="trainable", reps=1)),
        "fixed": LinearQNN(
            QRACEmbedding(4), None, [SparsePauliOp(["ZX", "-YI"]), SparsePauliOp("II")]
        ),
        "junta": JuntaQNN(4, 2),
        "wired": EnsembleQNN([linear, JuntaQNN(3, 1)], outputs=[[2, 0], [0]], num_outputs=4),
        "synthesised": synthesize(target, embedding="phase", form="diagonal")[0],
    }


@pytest.mark.parametrize(
    "name", ["unusual gates", "re-uploading", "fixed", "junta", "wired", "synthesised"]
)
def test_a_qnn_comes_back_with_the_same_values_and_gradients(path, name):
    qnn = qnns()[name]
    weights = qnn.initial_weights(0)
    save(qnn.on(StatevectorEstimator()), path, weights)
    loaded, loaded_weights = load(path)
    assert type(loaded) is type(qnn)
    assert loaded.estimator is None
    np.testing.assert_array_equal(loaded_weights, weights)
    X = cube(4)
    np.testing.assert_allclose(loaded.forward(X, weights), qnn.forward(X, weights), atol=1e-12)
    np.testing.assert_allclose(
        loaded.backward(X, weights)[1], qnn.backward(X, weights)[1], atol=1e-12
    )
    if name == "junta":
        assert loaded.selected_qubits(weights) == qnn.selected_qubits(weights)


def test_every_standard_gate_keeps_its_matrix():
    angles = ParameterVector("a", 4)
    circuit = QuantumCircuit(4).compose(unusual_circuit(*angles[:2]), [3, 0, 1])
    for name, gate in gates.get_standard_gate_name_mapping().items():
        if name not in ("measure", "reset", "delay"):
            circuit.append(gate.base_class(*angles[: len(gate.params)]), range(gate.num_qubits))
    names = {angle: Parameter(f"w{angle.index}") for angle in angles}
    stored = json.loads(json.dumps(store_circuit(circuit, names)))
    loaded = load_circuit(stored, 4, {new.name: old for old, new in names.items()})
    values = [0.3, -1.1, 0.7, 2.0]
    assert Operator(loaded.assign_parameters(values)) == Operator(circuit.assign_parameters(values))


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: (1 - 2 * a) * (np.pi / 7 + 1e-17 * b),
        lambda a, b: -(a + b) / (a * b) - 2**b + a**-3,
        lambda a, b: abs(a - b).log().exp().arctan() + b.arcsin().tan() * a.arccos().cos().sign(),
        lambda a, b: (a * 1e22).conjugate() + b - b,
    ],
)
def test_angle_expressions(formula):
    a, b = Parameter("x1"), Parameter("a name + with symbols")
    angle = formula(a, b)
    stored = store_angle(angle, {a: Parameter("x0"), b: Parameter("x1")})
    loaded = load_angle(json.loads(json.dumps(stored)), {"x0": a, "x1": b})
    assert loaded.parameters == angle.parameters
    point = {a: 0.81, b: -0.27}
    assert loaded.bind_all(point) == pytest.approx(angle.bind_all(point), rel=1e-14)


def test_a_parameter_that_cancels_is_not_taken_for_the_one_that_stays():
    a, b = Parameter("x0"), Parameter("x1")
    for stays, cancels in ((a, b), (b, a)):
        stored = store_angle(cancels + stays - cancels, {a: a, b: b})
        assert load_angle(stored, {"x0": a, "x1": b}).bind_all({stays: 2, cancels: 5}) == 2


def test_an_angle_is_stored_rightly_or_refused():
    a, b, c = map(Parameter, ("x0", "w0", "w1"))
    # The second is flat for small positive values, whichever way its text is read.
    for angle in (a / -(b * c), (a / -(b * c) * 1e3).exp()):
        try:
            stored = store_angle(angle, {a: a, b: b, c: c})
        except ValueError:
            continue
        loaded = load_angle(stored, {one.name: one for one in (a, b, c)})
        point = {a: 0.001, b: -2.0, c: 3.0}
        assert loaded.bind_all(point) == pytest.approx(angle.bind_all(point))


def test_parameters_that_a_definition_ignores_keep_their_places(path):
    x, w = ParameterVector("x", 2), ParameterVector("w", 2)
    circuits = QuantumCircuit(1), QuantumCircuit(1)
    for circuit, (ignored, used) in zip(circuits, (x, w), strict=True):
        gate = Gate("mine", 1, [ignored, used])
        gate.definition = QuantumCircuit(1)
        gate.definition.ry(used, 0)
        circuit.append(gate, [0])
    save(LinearQNN(*circuits, SparsePauliOp("Z")), path, [5.0, 0.3])
    qnn, weights = load(path)
    np.testing.assert_allclose(qnn.forward([[1, 0], [0, 1]], weights).ravel(), np.cos([0.3, 1.3]))


def test_like_members_are_stored_once(path):
    member = LinearQNN(PhaseEmbedding(2))
    members = [member.with_bits([i % 50, i // 50]) for i in range(1000)]
    qnn = EnsembleQNN([*members, LinearQNN(PhaseEmbedding(2, parameter_prefix="other"))])
    save(qnn, path, qnn.initial_weights(0))
    assert len(json.loads(path.read_text())["qnn"]["kinds"]) == 1
    assert [one.bits for one in load(path)[0].members] == [one.bits for one in qnn.members]


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([-1, 1], dtype=np.int8),
        np.array([2**62 + 1, 2**62 + 2]),
        np.array([1.0, 2.0], dtype=np.float32),
        np.array(["007", "7"]),
        np.array(["None", "é"], dtype=object),
    ],
)
def test_labels_keep_their_types(path, labels):
    X = table()
    y = labels[X["flag"].astype(int)]
    model = BooleanClassifier(random_state=0, class_weight={labels[0]: 2.0}).fit(X, y)
    model.save(path)
    loaded = load(path)
    assert loaded.predict(X).dtype == labels.dtype
    np.testing.assert_array_equal(loaded.predict(X), y)
    assert loaded.get_params() == model.get_params()


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "variational", "embedding": "qrac", "max_iter": 3},
        {"model": "junta", "encoder": BitEncoder(categorical=("größe",))},
        {"model": LinearQNN(QRACEmbedding(7), gates.real_amplitudes(3, reps=1)), "max_iter": 3},
    ],
)
def test_a_loaded_estimator_predicts_explains_and_refits_alike(path, options):
    X = table()
    y = 100 * X["flag"] * (X["colour"] == "red") + 7
    model = BooleanRegressor(random_state=0, **options).fit(X, y)
    model.on(StatevectorEstimator()).save(path)
    loaded = load(path)
    assert loaded.estimator is None
    assert {name for name in vars(model) if name.endswith("_")} <= set(vars(loaded))
    np.testing.assert_allclose(loaded.predict(X), model.predict(X), atol=1e-10)
    np.testing.assert_allclose(loaded.explain().mean, model.explain().mean)
    np.testing.assert_allclose(clone(loaded).fit(X, y).predict(X), model.predict(X), atol=1e-6)


def test_an_encoder_alone(path):
    X = table().to_numpy()
    encoder = BitEncoder(case_sensitive=True).fit(X)
    save(encoder, path)
    assert load(path).codes_ == encoder.codes_
    np.testing.assert_array_equal(load(path).transform(X), encoder.transform(X))


def test_an_option_that_is_a_live_object_is_left_out_with_a_warning(path):
    X = table()
    model = BooleanRegressor(random_state=np.random.RandomState(0)).fit(X, X["flag"] * 1.0)
    with pytest.warns(UserWarning, match="random_state is not saved"):
        model.save(path)
    np.testing.assert_allclose(load(path).predict(X), model.predict(X))


def test_a_new_process_predicts_the_same(path):
    X = cube(4).repeat(8, axis=0)
    model = BooleanRegressor(random_state=0).fit(X, X[:, 0] * X[:, 3] + 0.5 * X[:, 1])
    model.save(path)
    program = "import sys, qiskit_boolean_vqml as q; model = q.load(sys.argv[1])\n"
    program += "print(model.predict([[1, 1, 0, 1]])[0])"
    printed = subprocess.run([sys.executable, "-c", program, path], capture_output=True, check=True)
    assert float(printed.stdout) == pytest.approx(model.predict([[1, 1, 0, 1]])[0], abs=1e-12)


@pytest.mark.parametrize("name", ["classifier", "regressor", "qnn"])
def test_files_of_format_1_still_give_their_recorded_values(name):
    """These files stand for the ones that users hold, so they are never regenerated."""
    recorded = json.loads((RELEASED / "format_1_values.json").read_text())[name]
    model = load(RELEASED / f"format_1_{name}.json")
    if name == "qnn":
        values = model[0].forward(recorded["rows"], model[1])
    else:
        X = pd.DataFrame(recorded["rows"])
        values = model.predict_proba(X) if name == "classifier" else model.predict(X)
    np.testing.assert_allclose(values, recorded["values"], atol=1e-9)


def test_format_1_still_reads_cells_by_its_own_rules():
    """A file lists categories but not how cells match them, so that must not change either."""
    rows = {
        (" RED", "aa", "2.5", "TRUE", "oslo"): "0010 001 1000 1 100",
        ("cafe\u0301", "Aa", 2.6, "0.0", "Rome"): "0100 010 1100 0 001",
        ("007", "AA", "?", " ", None): "1000 100 0001 1 001",
        ("unseen", "AA ", None, 7, "NEW  York"): "0000 100 1000 1 010",
        ("nan", "aA", "\u22121e9", False, 3): "0001 000 0000 0 001",
    }
    encoder = load(RELEASED / "format_1_encoder.json")
    bits = encoder.transform(np.array(list(rows), dtype=object))
    assert ["".join(map(str, row)) for row in bits] == [b.replace(" ", "") for b in rows.values()]


def awkward_columns():
    cycles = {
        "gene": ["AA", "Aa", "aa", "--"],
        "version": ["3.1", "3.10", "007", "7", "3.9"],
        "time": [datetime(2020, 1, day, 12) for day in (1, 2, 3)],
        "wait": [timedelta(hours=hours) for hours in (5, 30)],
        "serial": [2**60 + step for step in range(9)],
        "sequence": ["0001", "0010", "0101", "0110", "1001", "1010", "1100"],
    }
    return {name: (cells * 36)[:72] for name, cells in cycles.items()}


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.filterwarnings("error")
def test_format_1_still_merges_spellings_and_reads_dates_as_text(path, library):
    X = pytest.importorskip(library).DataFrame(awkward_columns())
    if library == "pandas":  # as when the file was written; pandas 2 would choose nanoseconds
        X = X.astype({"time": "datetime64[us]", "wait": "timedelta64[us]"})
    recorded = json.loads((RELEASED / "format_1_awkward_bits.json").read_text())[library]
    save(encoder := load(RELEASED / f"format_1_awkward_{library}.json"), path)
    for loaded in (encoder, load(path)):
        assert ["".join(map(str, row)) for row in loaded.transform(X)[:9]] == recorded


def test_every_kind_of_column_is_stored(path):
    X = pd.DataFrame(awkward_columns())
    X["day"] = X["time"].dt.strftime("%d %b %Y")
    X["size"] = pd.Categorical(X["gene"], ["--", "aa", "Aa", "AA"], ordered=True)
    y = 2.0 * (X["gene"] == "Aa") + (X["sequence"].str[1] == "1")
    model = BooleanRegressor(random_state=0).fit(X, y)
    model.save(path)
    assert load(path).n_features_in_ == X.shape[1]
    np.testing.assert_allclose(load(path).predict(X), y, atol=0.1)
    whole = BitEncoder().fit(X)
    for encoder in (whole, whole.keeping([])[0]):
        save(encoder, path)
        assert load(path).codes_ == encoder.codes_


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    path.write_text("old")
    qnn = LinearQNN(PhaseEmbedding(1))
    with pytest.raises(ValueError, match="finite"):
        save(qnn, path, [np.nan, 0])
    with pytest.raises(NotFittedError):
        save(BooleanRegressor(), path)

    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match=r"No space.*model\.json"):
        save(qnn, path, [1, 0])
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "a,b\n1,2\n", "not a qiskit-boolean-vqml model file"),
        (lambda text: '{"weights": []}', "not a qiskit-boolean-vqml model file"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "version 99.*Upgrade"),
        (lambda text: text.replace('"weights": [', '"weights": [1, '), "damaged.*weights"),
        (lambda text: text.replace('"scale"', '"other"'), "damaged.*'scale' is missing"),
        (lambda text: text.replace('"rz"', '"print"'), "damaged.*'print'"),
        (lambda text: text.replace('"x0"', '"print(1)"'), r"damaged.*'print\(1\)'"),
    ],
)
def test_bad_files_get_a_clear_error(path, change, message):
    path.write_text(change((RELEASED / "format_1_classifier.json").read_text()))
    with pytest.raises(ValueError, match=message):
        load(path)


def test_a_file_of_format_2_gives_its_recorded_values():
    recorded = json.loads((RELEASED / "format_2_values.json").read_text())
    model = load(RELEASED / "format_2_regressor.json")
    assert model.link_ is not None
    assert {code.scale.kind for code in model.encoder_.codes_ if code.scale} == {"date", "number"}
    found = model.predict(pd.DataFrame(recorded["rows"]))
    np.testing.assert_allclose(found, recorded["predictions"], atol=1e-12)
