import itertools
import math

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import SelectFromModel

from qiskit_boolean_vqml import BooleanClassifier, BooleanRegressor, load


def noisy_table(seed, rows=400):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(0, 2, (rows, 10)), columns=list("abcdefghij"))
    X["kind"], X["size"] = rng.choice(["x", "y", "z"], rows), rng.normal(size=rows)
    return X, 2 * X.a - 2 * (X.kind == "z") + 2 * (X["size"] > 0) + rng.normal(size=rows)


@pytest.mark.parametrize("seed", range(5))
def test_true_effects_are_stable_and_the_summary_has_no_others(seed, tmp_path):
    X, y = noisy_table(seed)
    model = BooleanRegressor(random_state=seed).fit(X, y + 4 * (X.b & X.c))
    explanation = model.explain()
    true = {("a",), ("b",), ("c",), ("kind",), ("size",), ("b", "c")}
    assert {effect.columns for effect in explanation.stable.effects} == true
    assert [found["columns"] for found in explanation.to_dict()["interactions"]] == [["b", "c"]]
    assert explanation.validation_score == pytest.approx(5.89 / 6.89, abs=0.05)
    assert f"{explanation.validation_score:.3f}" in explanation.summary()
    assert ("Left out" in explanation.summary()) == (len(explanation.effects) > len(true))
    model.save(tmp_path / "model.json")
    assert load(tmp_path / "model.json").explain().summary() == explanation.summary()


def test_counts_confirm_as_much_as_the_rows_that_they_stand_for():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (4000, 3))
    y = rng.random(4000) < 0.3 + 0.3 * X[:, 0]
    rows, counts = np.unique(np.column_stack([X, y]), axis=0, return_counts=True)
    model = BooleanClassifier(random_state=0).fit(rows[:, :3], rows[:, 3], sample_weight=counts)
    assert [effect.columns for effect in model.explain().stable.effects] == [("x0",)]


def test_contributions_are_the_shapley_values_of_the_predictions():
    X = pd.DataFrame(itertools.product([0, 1], "pqr", [0, 1]), columns=["a", "kind", "b"])
    X = pd.concat([X] * 5, ignore_index=True)
    model = BooleanRegressor(random_state=0).fit(X, X.a * (X.kind == "q") * (1 + X.b) + X.b)
    row = X.iloc[[9]]

    def worth(known):
        return model.predict(X.assign(**{name: row[name].item() for name in known})).mean()

    expected = dict.fromkeys(X, 0.0)
    for order in itertools.permutations(X):
        for count, name in enumerate(order):
            expected[name] += (worth(order[: count + 1]) - worth(order[:count])) / math.factorial(3)
    assert model.explain().contributions(row).loc[9].to_dict() == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("classes", [2, 3])
def test_contributions_add_up_to_the_logits_for_unseen_values_too(classes):
    X, y = noisy_table(0)
    labels = pd.qcut(y + 3 * (X.b ^ (X.kind == "x")), classes, labels=False)
    model = BooleanClassifier(random_state=0).fit(X, labels)
    X.loc[0, "kind"], X.loc[1, "size"] = "new", np.nan
    explanation, logits = model.explain(), model.decision_function(X).reshape(len(X), -1)
    totals = explanation.contributions(X).to_numpy().reshape(*logits.shape, -1).sum(axis=2)
    expected = logits - logits.mean(axis=1, keepdims=True) * (classes > 2)
    np.testing.assert_allclose(totals + explanation.mean, expected, atol=1e-9)


def test_importances_are_shares_of_the_variance_by_input_column():
    X = pd.DataFrame(itertools.product(["AC", "AT", "GC", "GT"], [0, 1], [0, 1], [0, 1]))
    X = pd.concat([X] * 4, ignore_index=True).rename(columns=str)
    y = 2 * (X["0"].str[0] == "A") + (X["1"] ^ X["2"])
    model = BooleanRegressor(random_state=0)
    assert not hasattr(model, "feature_importances_")
    np.testing.assert_allclose(model.fit(X, y).feature_importances_, [0.8, 0.1, 0.1, 0], atol=1e-6)
    assert SelectFromModel(model).fit(X, y).get_feature_names_out().tolist() == ["0"]


def test_spellings_are_kept_only_where_they_matter():
    X, y = noisy_table(1)
    is_upper = np.random.default_rng(0).random(len(X)) < 0.5
    careless = X.assign(kind=X.kind.where(is_upper, X.kind.str.upper()))
    clean = BooleanRegressor(random_state=0).fit(X, y).predict(X)
    found = BooleanRegressor(random_state=0).fit(careless, y).predict(careless)
    np.testing.assert_allclose(found, clean, atol=1e-9)
    assert (
        BooleanRegressor().fit(careless, y + 9 * is_upper).score(careless, y + 9 * is_upper) > 0.9
    )
