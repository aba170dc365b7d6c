import itertools
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from qiskit_boolean_vqml import BitEncoder, BooleanClassifier, BooleanRegressor, FourierSpectrum
from qiskit_boolean_vqml.estimators import anova
from qiskit_boolean_vqml.estimators.anova import decompose
from qiskit_boolean_vqml.estimators.explanations import explain


def random_columns(rng, rows=300):
    return pd.DataFrame(
        {
            "colour": rng.choice(["red", "green", "blue"], rows, p=[0.6, 0.3, 0.1]),
            "flag": rng.random(rows) < 0.3,
            "size": rng.choice([0.5, 1.5, 2.5, np.nan], rows),
            "side": rng.choice(["left", "right"], rows),
        }
    )


def average(table, shares, axis):
    return np.expand_dims(np.tensordot(table, shares[axis], (axis, 0)), axis)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("max_tensor", [0, 2, 2**18])
def test_parts_match_the_anova_of_the_full_table(seed, max_tensor, monkeypatch):
    monkeypatch.setattr(anova, "_MAX_TENSOR", max_tensor)
    rng = np.random.default_rng(seed)
    codes = BitEncoder().fit(random_columns(rng)).codes_
    terms = [tuple(rng.choice(8, rng.integers(6), replace=False).tolist()) for _ in range(25)]
    spectrum = FourierSpectrum(8, {term: rng.normal() for term in terms})
    rows = [np.concatenate(row) for row in itertools.product(*(c.patterns[:-1] for c in codes))]
    full = spectrum(rows).reshape([code.num_levels for code in codes])
    shares = [np.array(code.frequencies) for code in codes]
    frequency = reduce(np.multiply.outer, shares)

    (mean,), parts = decompose([spectrum], codes)
    assert mean == pytest.approx((full * frequency).sum())
    for part in parts:
        expected = full
        for axis in range(4):
            averaged = average(expected, shares, axis)
            expected = expected - averaged if axis in part.columns else averaged
        np.testing.assert_allclose(part.table()[..., 0], expected.squeeze(), atol=1e-12)
        assert part.variance == pytest.approx((expected**2 * frequency).sum(), abs=1e-12)
    assert sum(p.variance for p in parts) == pytest.approx(((full - mean) ** 2 * frequency).sum())


def test_spectra_that_agree_on_every_possible_row_get_one_explanation():
    codes = BitEncoder().fit([["a", 0], ["b", 1], ["c", 1], ["c", 0]]).codes_
    # On one-hot bits, the three characters always add up to 1.
    spellings = {(0, 3): 1.0}, {(3,): 1.0, (1, 3): -1.0, (2, 3): -1.0}
    first, second = (
        {part.columns: part.table() for part in decompose([FourierSpectrum(4, terms)], codes)[1]}
        for terms in spellings
    )
    for columns in ((1,), (0, 1)):
        np.testing.assert_allclose(first[columns], second[columns], atol=1e-14)


def test_a_spectrums_influences_are_the_fourier_ones():
    spectrum = FourierSpectrum.from_truth_table(np.random.default_rng(0).normal(size=32))
    explanation = explain(spectrum)
    expected = spectrum.influences() / spectrum.variance
    np.testing.assert_allclose(explanation.influences.sort_index(), expected)
    both = sum(value**2 for term, value in spectrum.terms.items() if {0, 3} <= set(term))
    assert explanation.pair_strengths().loc["x3", "x0"] == pytest.approx(both / spectrum.variance)


def test_a_regressors_effects_are_named_and_in_the_targets_units():
    X = random_columns(np.random.default_rng(0), 600)
    y = 7 + 10 * (X["side"] == "left") + 6 * ((X["colour"] == "red") & X["flag"])
    explanation = BooleanRegressor(random_state=0).fit(X, y).explain()
    assert explanation.interactions[0].columns == ("colour", "flag")
    side = explanation["side"].table()["prediction"]
    assert side["side=left"] - side["side=right"] == pytest.approx(10, abs=0.1)
    pair = explanation["flag", "colour"].table()["prediction"].unstack()
    gain = pair["flag=1"] - pair["flag=0"]
    assert gain["colour=red"] - gain["colour=blue"] == pytest.approx(6, abs=0.2)
    assert explanation.influences["size"] < 1e-3
    assert "colour=red & flag=1" in str(explanation)


def test_effects_add_up_to_the_log_odds_of_several_classes():
    X = random_columns(np.random.default_rng(1))[["colour", "side"]]
    y = np.where((X["colour"] == "red") ^ (X["side"] == "left"), "u", X["side"])
    model = BooleanClassifier(random_state=0).fit(X, y)
    explanation = explain(model)
    row, total = {"colour": "green", "side": "left"}, explanation.mean.copy()
    for effect in explanation.effects:
        levels = tuple(f"{name}={row[name]}" for name in effect.columns)
        total += effect.table().loc[levels if len(levels) > 1 else levels[0]].to_numpy()
    logits = model.decision_function(pd.DataFrame([row]))[0]
    np.testing.assert_allclose(total, logits - logits.mean(), atol=1e-8)


def test_a_model_without_bits_is_constant():
    explanation = explain(BooleanRegressor().fit([["same"]] * 20, np.arange(20.0)))
    assert explanation.mean == pytest.approx([9.5])
    assert "constant" in str(explanation)


def test_bad_arguments():
    with pytest.raises(NotFittedError):
        explain(BooleanRegressor())
    with pytest.raises(TypeError, match=r"qnn\.spectrum"):
        explain([1, 2])
    with pytest.raises(ValueError, match="2 different names"):
        explain(FourierSpectrum(2, {}), names=["a", "a"])


def test_a_step_in_a_column_of_numbers_is_named_by_its_cut():
    X = pd.DataFrame({"age": np.tile(np.arange(20), 20)})
    model = BooleanRegressor(random_state=0).fit(X, 10.0 * (X["age"] > 14) + 0.1 * (X["age"] > 17))
    summary = explain(model)["age"].to_dict()
    assert summary["where"] == ["age>14.5"]
    assert summary["adds"] == pytest.approx(10.04 * 0.75, rel=1e-3)
