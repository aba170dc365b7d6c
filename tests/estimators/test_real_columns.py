"""Estimators whose QNN has real inputs, which get scaled columns."""

import json

import numpy as np
import pandas as pd
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.primitives import StatevectorEstimator
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score

from qiskit_boolean_vqml import (
    BitEncoder,
    BooleanClassifier,
    BooleanRegressor,
    LinearQNN,
    TrainableObservable,
    UnseenValueWarning,
    WildTargetWarning,
    load,
)
from qiskit_boolean_vqml.cli import main


def mixed_qnn():
    """A bit, and then a real input."""
    x, circuit = ParameterVector("x", 2), QuantumCircuit(2)
    circuit.ry(np.pi * x[0], 0)
    circuit.ry(x[1], 1)
    return LinearQNN(circuit, real_amplitudes(2), real_params=[x[1]])


def mixed_table():
    table = pd.DataFrame({"kind": ["a", "b"] * 30, "size": np.linspace(100, 400, 60)})
    return table, np.where(table.kind == "a", 1, -2) * np.sin((table["size"] - 100) * np.pi / 300)


def test_real_columns_are_scaled_clipped_and_filled():
    days = pd.date_range("2020-01-01", periods=3)
    table = pd.DataFrame({"n": [2, 4, 10], "c": list("aba"), "day": days, "f": [0.5, np.nan, 1.5]})
    encoder = BitEncoder(real=["n", "day", 3], real_range=(-1, 1)).fit(table)
    assert encoder.get_feature_names_out().tolist() == ["n", "c=b", "day", "f"]
    expected = [[-1, 0, -1, -1], [-0.5, 1, 0, 0], [1, 0, 1, 1]]
    np.testing.assert_allclose(encoder.transform(table), expected)
    with pytest.warns(UnseenValueWarning, match="'n' has 1, such as 'many'"):
        scaled = encoder.transform(table.assign(n=[99, "many", None]))
    assert scaled[:, 0].tolist() == [1, -0.5, -0.5]


@pytest.mark.parametrize("solver", ["variational", "convex"])
def test_a_regressor_fits_a_smooth_function_beside_a_category(solver, tmp_path):
    table, y = mixed_table()
    model = BooleanRegressor(mixed_qnn(), solver=solver, random_state=0).fit(table, y)
    np.testing.assert_allclose(model.encode(table)[:, 1], np.linspace(0, np.pi, 60))
    assert model.score(table, y) > 0.999
    predictions = model.predict(table)
    assert model.on(StatevectorEstimator()).predict(table[1:4]) == pytest.approx(predictions[1:4])
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    np.testing.assert_allclose(loaded.predict(table), predictions, atol=1e-12)
    assert loaded.fit(table, y).score(table, y) > 0.999


def test_an_export_says_how_columns_are_scaled(tmp_path):
    BooleanRegressor(mixed_qnn(), max_iter=2).fit(*mixed_table()).save(tmp_path / "model.json")
    assert main(["export", str(tmp_path / "model.json"), "-o", str(tmp_path / "out")]) == 0
    scaling = json.loads((tmp_path / "out" / "observables.json").read_text())["scalings"]["size"]
    assert (scaling["source"], scaling["target"]) == ([100, 400], [0, np.pi])


def test_a_classifier_learns_iris():
    features, ansatz = zz_feature_map(4, reps=1), real_amplitudes(4, reps=2)
    observable = TrainableObservable.diagonal(4, 3)
    circuit = features.compose(ansatz)
    qnn = LinearQNN.from_circuit(circuit, features.parameters, ansatz.parameters, observable)
    model = BooleanClassifier(qnn, random_state=0)
    assert cross_val_score(model, *load_iris(return_X_y=True), cv=3).mean() > 0.9


def test_mismatches_and_explanations_are_refused():
    table, y = mixed_table()
    with pytest.raises(ValueError, match="model has 2 inputs, but X encodes to"):
        BooleanRegressor(mixed_qnn()).fit(table[["size", "kind"]], y)
    with pytest.raises(ValueError, match="model reads only bits"):
        BooleanRegressor(encoder=BitEncoder(real=["size"])).fit(table, y)
    with pytest.raises(ValueError, match="'kind' is to be real"):
        BitEncoder(real="kind").fit(table)
    model = BooleanRegressor(mixed_qnn(), max_iter=2).fit(table, y)
    assert not hasattr(model, "feature_importances_")
    with pytest.raises(ValueError, match="inputs are all bits"):
        model.explain()


def test_a_column_that_was_constant_stays_so():
    encoder = BitEncoder(real=[0]).fit([[1.0], [1.0]])
    assert np.ptp(encoder.transform([[0.5], [1.0], [2.0]])) == 0


def test_a_wild_target_is_clipped_when_the_encoder_names_real_columns():
    table, y = mixed_table()
    model = BooleanRegressor(mixed_qnn(), encoder=BitEncoder(real=["size"]), random_state=0)
    with pytest.warns(WildTargetWarning):
        model.fit(table, np.where(table.index == 30, 1e6, y))
    assert model.score(table, y) > 0.9
