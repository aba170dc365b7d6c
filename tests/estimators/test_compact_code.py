import numpy as np
import pandas as pd
import pytest

from qiskit_boolean_vqml import BitEncoder, BooleanRegressor, UnseenValueWarning, load

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "kind": RNG.choice(["ant", "bee", "cat", "dog", "eel"], 300, p=[0.1, 0.1, 0.6, 0.1, 0.1]),
        "flag": RNG.integers(0, 2, 300),
        "size": RNG.normal(size=300),
    }
)


def test_levels_get_distinct_short_codes_and_neighbours_differ_in_one_bit():
    encoder = BitEncoder(compact=True).fit(X)
    assert encoder.column_bits_ == ((0, 1, 2), (3,), (4, 5, 6))
    assert encoder.exclusive_groups_ == encoder.ordered_groups_ == ()
    bits = encoder.transform(X.sort_values("size")).astype(int)
    assert len(np.unique(bits[:, :3], axis=0)) == 5
    assert np.bincount(np.abs(np.diff(bits[:, 4:], axis=0)).sum(axis=1)).tolist() == [292, 7]
    with pytest.warns(UnseenValueWarning):
        unseen = encoder.transform(X.assign(kind="fox"))
    np.testing.assert_array_equal(unseen, encoder.transform(X.assign(kind="cat")))


@pytest.mark.parametrize("model", ["ensemble", "single"])
def test_estimators_fit_explain_and_save_it(model, tmp_path):
    y = X.flag + 2.0 * X.kind.isin(["ant", "bee", "cat", "dog"])
    fitted = BooleanRegressor(model, encoder=BitEncoder(compact=True), random_state=0).fit(X, y)
    fitted.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert loaded.score(X, y) > 0.99
    explanation = loaded.explain()
    totals = explanation.contributions(X).sum(axis=1) + explanation.mean
    np.testing.assert_allclose(totals, fitted.predict(X), atol=1e-9)
