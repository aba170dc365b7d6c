"""What validation must see through: copies, counts, groups, noise, floors and wild targets."""

import json
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from qiskit.primitives import StatevectorEstimator
from qiskit_aer import AerSimulator
from scipy import sparse

from qiskit_boolean_vqml import (
    BitEncoder,
    BooleanClassifier,
    BooleanRegressor,
    LinearQNN,
    PhaseEmbedding,
    WildTargetWarning,
    learn_junta,
    load,
    train,
)
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.cli import main
from qiskit_boolean_vqml.learning.link import Link
from qiskit_boolean_vqml.library import default_ansatz

pytestmark = pytest.mark.filterwarnings("error::qiskit_boolean_vqml.WildTargetWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def regressor(*arguments, **options):
    return BooleanRegressor(*arguments, random_state=0, **options)


@pytest.mark.parametrize("model", ["ensemble", "junta"])
def test_copies_change_neither_the_model_nor_its_validation_error(rng, model):
    X = rng.integers(0, 2, (250, 18))
    y = X[:, 3] + rng.normal(size=250)
    once, thrice = (regressor(model).fit(X.repeat(n, axis=0), y.repeat(n)) for n in (1, 3))
    assert np.abs(once.predict(X) - thrice.predict(X)).mean() < 0.1
    assert model == "junta" or thrice.validation_error_ == pytest.approx(0.8, abs=0.1)


def test_a_small_cube_sampled_many_times_is_fitted_closely(rng):
    table, cells = rng.normal(size=64), rng.integers(0, 64, 1500)
    model = regressor().fit(cube(6)[cells], table[cells] + 0.3 * rng.normal(size=1500))
    assert model.score(cube(6), table) > 0.95


@pytest.mark.parametrize("repeats", [5, 10, 100])
def test_a_balanced_design_is_learnt_despite_a_redundant_column(rng, repeats):
    effects, cells = rng.normal(size=12), np.arange(12).repeat(repeats)
    X = pd.DataFrame({"town": [f"t{i}" for i in cells], "state": [f"s{i // 4}" for i in cells]})
    assert regressor().fit(X, effects[cells]).score(X, effects[cells]) > 0.95


@pytest.mark.parametrize("model", ["ensemble", "junta", "single"])
def test_counts_give_their_proportions(model):
    chances = np.where(cube(3)[:, 0], 0.8, 0.3)
    counts = np.round(np.r_[1 - chances, chances] * np.tile(np.arange(100, 180, 10), 2))
    fitted = BooleanClassifier(model, random_state=0)
    fitted.fit(np.tile(cube(3), (2, 1)), np.repeat([0, 1], 8), counts)
    assert np.allclose(fitted.predict_proba(cube(3))[:, 1], chances, atol=0.05)


def test_groups_keep_a_subjects_own_level_from_counting_as_signal(rng):
    subjects = np.arange(40).repeat(10)
    X = np.column_stack([rng.integers(0, 2, (40, 12))[subjects], rng.integers(0, 2, (400, 10))])
    y = rng.normal(size=40)[subjects] + 0.1 * rng.normal(size=400)
    assert regressor().fit(X, y).validation_error_ < 0.2
    assert regressor().fit(X, y, groups=subjects).validation_error_ > 0.9
    with pytest.warns(UserWarning, match="not a"):
        junta = learn_junta(X, y, groups=subjects, max_k=5, seed=0)
    assert min(junta.validation_errors.values()) > 0.8 * y.var()


def test_train_holds_out_whole_groups():
    qnn, X = LinearQNN(PhaseEmbedding(1), default_ansatz(1)), np.zeros((20, 1))
    labels = np.arange(20) % 2
    result = train(qnn, X, labels, groups=labels, validation=0.5, patience=1000, seed=0)
    assert result.validation_history[-1] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("num_rows", [14, 150])
def test_noise_gives_a_constant(num_rows):
    rows = (np.random.default_rng(seed).normal(size=(num_rows, 9)) for seed in range(12))
    models = [regressor().fit(table[:, 1:] > 0, table[:, 0]) for table in rows]
    assert sum(model.spectrum_.degree > 0 for model in models) <= 1


def test_an_additive_truth_gives_no_interactions(rng):
    for _ in range(5):
        X = rng.integers(0, 2, (400, 12))
        assert (
            regressor().fit(X, X @ rng.normal(size=12) + rng.normal(size=400)).spectrum_.degree == 1
        )


def test_a_few_rows_can_confirm_a_clear_effect(rng):
    X = rng.integers(0, 2, (14, 8))
    model = regressor().fit(X, 5 * X[:, 2] + 0.2 * rng.normal(size=14))
    assert model.score(cube(8), 5 * cube(8)[:, 2]) > 0.95


def test_a_small_complete_table_of_categories_is_reproduced():
    X = list(product(["rock", "paper", "scissors"], repeat=2))
    y = np.array([0, 1, 2, 2, 0, 1, 1, 2, 0])
    assert BooleanClassifier(random_state=0).fit(X, y).score(X, y) == 1
    assert np.allclose(regressor().fit(X, y).predict(X), y)


@pytest.mark.parametrize("options", [{}, {"model": "junta"}, {"solver": "variational"}])
def test_only_the_thresholds_in_use_are_kept(rng, options):
    X, X_new = rng.uniform(size=(2, 1500, 3))
    model = regressor(**options).fit(X, X[:, 1] > 0.937)
    assert model.score(X_new, X_new[:, 1] > 0.937) > 0.9
    assert model.encode(X).shape[1] == model.qnn_.num_inputs < 19
    coarse = regressor(encoder=BitEncoder(max_thresholds=1), **options).fit(X, X[:, 1] > 0.937)
    assert coarse.encode(X).shape[1] <= 3


@pytest.mark.parametrize("form", [sparse.coo_array, sparse.csc_matrix, pl.DataFrame])
def test_other_tables_take_zero_weights_and_predict_in_blocks(rng, form):
    X = rng.integers(0, 2, (70_000, 3))
    model = regressor().fit(form(X[:200]), X[:200, 1], np.arange(200) % 2)
    assert np.allclose(model.predict(form(X)), X[:, 1])


def test_a_link_is_its_formula():
    link, scores = Link(2.0, 9.0, 0.5), np.linspace(-3, 14, 50)
    expected = 2 + 0.5 * np.log((1 + np.exp((scores - 2) / 0.5)) / (1 + np.exp((scores - 9) / 0.5)))
    assert np.allclose(link(scores), expected)
    assert np.allclose(
        link.derivative(scores), (link(scores + 1e-6) - link(scores - 1e-6)) / 2e-6, atol=1e-6
    )
    assert link(np.array(link.inverse(2.1))) == pytest.approx(2.1)


@pytest.mark.parametrize("sign", [1, -1], ids=["floor", "ceiling"])
def test_a_bound_becomes_a_link_and_not_interactions(rng, sign, tmp_path):
    X, X_new = rng.integers(0, 2, (2, 600, 8))
    effects = rng.normal(size=8)
    y, truth = (70 + sign * 10 * np.maximum(0, (rows - 0.5) @ effects) for rows in (X, X_new))
    model = regressor(embedding="qrac").fit(X, y + rng.normal(size=600))
    assert model.spectrum_.degree == 1
    assert (model.link_.low if sign == 1 else model.link_.high) == pytest.approx(70, abs=1)
    assert model.score(X_new, truth) > 0.98

    rows, expected = X_new[:8], model.predict(X_new[:8])
    assert np.allclose(model.link_(model.spectrum_(rows)), expected)
    assert np.allclose(model.on(StatevectorEstimator()).predict(rows), expected)
    noisy = model.on(AerSimulator(), precision=0.01)
    values, errors = np.array([noisy.predict(rows, return_std=True) for _ in range(4)]).swapaxes(
        0, 1
    )
    assert 0.5 < np.std((values - expected) / errors) < 2

    model.save(tmp_path / "model.json")
    assert np.array_equal(load(tmp_path / "model.json").predict(rows), expected)
    main(["export", str(tmp_path / "model.json")])
    description = json.loads((tmp_path / "model_circuits/observables.json").read_text())
    assert Link(**description["link"]) == model.link_


@pytest.mark.parametrize("wild", [[-999], [1e9], [5000, 7000, -800]])
def test_wild_targets_are_named_and_leave_the_signal(rng, wild):
    X = rng.integers(0, 2, (600, 12))
    truth = 2.0 * X[:, 0] + (X[:, 1] & X[:, 2])
    with pytest.warns(WildTargetWarning, match=f"{wild[0]:.0f} in row 0"):
        model = regressor().fit(X, np.r_[wild, (truth + 0.3 * rng.normal(size=600))[len(wild) :]])
    assert model.score(X, truth) > 0.97


def test_extreme_targets_that_follow_a_rule_are_kept(rng):
    X = rng.integers(0, 2, (1500, 10))
    X[:, 0] = np.arange(1500) < 15
    y = 1000.0 * X[:, 0] + X[:, 1]
    assert regressor().fit(X, y).predict(X[:15]) == pytest.approx(y[:15], rel=0.01)


@pytest.mark.parametrize("form", ["one more row", "stacked", "normalised", "smoothed", "arbitrary"])
def test_tallies_in_other_forms_give_their_proportions(rng, form):
    X, y = np.tile(cube(4), (2, 1)), np.repeat([1, 0], 16)
    totals = rng.integers(50, 400, 16)
    ones = rng.binomial(totals, np.where(cube(4)[:, 0], 0.75, 0.2))
    counts = np.r_[ones, totals - ones]
    rows = {"one more row": np.r_[:32, 0], "stacked": np.r_[:32, :32]}.get(form, np.r_[:32])
    scaled = {"normalised": counts / counts.sum(), "smoothed": counts + 0.5}
    scaled["arbitrary"] = counts * rng.uniform(0.99, 1.01, 32)
    model = BooleanClassifier(random_state=0).fit(X[rows], y[rows], scaled.get(form, counts)[rows])
    assert np.allclose(model.predict_proba(cube(4)[2:4])[:, 1], [0.2, 0.75], atol=0.06)


def test_correlated_columns_sampled_many_times_are_fitted_closely(rng):
    X = rng.integers(0, 2, (4000, 1)) ^ (rng.random((4000, 8)) < 0.1)
    y = rng.normal(size=256)[X @ 2 ** np.arange(8)] + 0.1 * rng.normal(size=4000)
    assert regressor().fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) > 0.8


@pytest.mark.parametrize("extra", [np.arange(900), np.arange(900) % 3], ids=["row", "replicate"])
def test_a_numbering_column_does_not_hide_copies(rng, extra):
    X = rng.integers(0, 2, (300, 20))
    y = (X[:, 0] + rng.normal(size=300)).repeat(3)
    model = regressor().fit(np.column_stack([X.repeat(3, axis=0), extra]), y)
    assert model.validation_error_ == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize("num_points", [200, 900])
def test_replicates_of_one_measured_column_are_not_memorised(rng, num_points):
    X, y = rng.normal(size=(2, num_points)).repeat(3, axis=1)
    assert not regressor().fit(X[:, None], y + 0.1 * rng.normal(size=len(y))).explain().effects


@pytest.mark.parametrize(("num_rows", "num_wild"), [(15, 1), (40, 2), (100, 3), (500, 40)])
def test_codes_for_missing_targets_are_named_in_short_tables_and_when_many(rng, num_rows, num_wild):
    X = rng.integers(0, 2, (num_rows, 10))
    y = np.r_[[-999] * num_wild, 3.0 * X[num_wild:, 0] + 0.1 * rng.normal(size=num_rows - num_wild)]
    with pytest.warns(WildTargetWarning, match="-999"):
        assert regressor().fit(X, y).predict(X).min() > -1


def test_categories_past_the_limit_are_named_and_the_others_learnt(rng):
    effects, cells = rng.normal(size=60), rng.integers(0, 60, 1500)
    X = pd.DataFrame({"code": [f"item {cell}" for cell in cells]})
    with pytest.warns(UserWarning, match="60 common categories"):
        model = regressor(encoder=BitEncoder(max_categories=52)).fit(X, effects[cells])
    assert model.score(X, effects[cells]) > 0.8


def test_sequences_of_another_length_are_named(rng):
    texts = ["".join(rng.choice(list("ACGT"), 8 + (row < 12))) for row in range(300)]
    with pytest.warns(UserWarning, match="12 sequence"):
        BitEncoder().fit(pd.DataFrame({"dna": texts}))


def patients(rng, num_rows):
    X = pd.DataFrame({"age": rng.normal(50, 10, num_rows), "sex": rng.choice(["m", "f"], num_rows)})
    return X, ((X.age - 50) / 10 + (X.sex == "m")).to_numpy()


@pytest.mark.parametrize("copies", [1, 2])
def test_a_wild_target_is_not_explained_by_thresholds_that_isolate_its_row(rng, copies):
    for row in range(4):
        X, truth = patients(rng, 100)
        y = np.where(X.index == row, 999, truth + 0.2 * rng.normal(size=100))
        with pytest.warns(WildTargetWarning, match=f"999 in row p{row}"):
            model = regressor().fit(
                pd.concat([X.rename("p{}".format)] * copies), np.tile(y, copies)
            )
        assert model.score(X, truth) > 0.7


@pytest.mark.parametrize("num_sites", [2, 3, 5])
def test_a_few_sites_confirm_what_shows_within_each(rng, num_sites):
    (X, truth), sites = patients(rng, 400), np.arange(400) % num_sites
    y = truth + np.linspace(-0.4, 0.4, num_sites)[sites] + 0.3 * rng.normal(size=400)
    model = regressor().fit(X, y, groups=sites)
    assert model.score(X, truth) > 0.8
    assert {effect.columns for effect in model.explain().stable.effects} == {("age",), ("sex",)}


def test_a_few_sites_confirm_neither_noise_nor_their_own_levels(rng):
    sites, stable = np.arange(400) % 5, 0
    for _ in range(8):
        X = np.column_stack([rng.integers(0, 2, (5, 10))[sites], rng.integers(0, 2, (400, 10))])
        y = rng.normal(size=5)[sites] + rng.normal(size=400)
        stable += len(regressor().fit(X, y, groups=sites).explain().stable.effects)
    assert stable <= 1


def test_a_spike_in_a_truth_table_is_kept():
    X = cube(6)
    y = X[:, 0] + X[:, 1] / 2 + 100 * X[:, :5].all(axis=1)
    assert regressor().fit(X, y).score(X, y) > 0.999


def test_slopes_that_differ_from_site_to_site_are_not_stable(rng):
    sites, stable = np.arange(600) % 12, 0
    for _ in range(10):
        X = rng.integers(0, 2, (600, 6))
        y = (X * rng.normal(size=(12, 6))[sites]).sum(axis=1) + 0.3 * rng.normal(size=600)
        stable += bool(regressor().fit(X, y, groups=sites).explain().stable.effects)
    assert stable <= 1


def test_a_wild_target_is_not_explained_by_the_categories_of_its_row():
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.integers(0, 7, (300, 6))
        y = np.r_[-999, (2.0 * (X[:, 0] == 1) + 0.3 * rng.normal(size=300))[1:]]
        with pytest.warns(WildTargetWarning):
            regressor().fit(X, y)


def test_a_junta_is_sized_within_a_few_sites(rng):
    X, sites = rng.integers(0, 2, (600, 10)), np.arange(600) % 2
    truth = X[:, 0] + X[:, 1] * X[:, 2]
    y = truth + sites + 0.2 * rng.normal(size=600)
    assert regressor("junta").fit(X, y, groups=sites).spectrum_.degree >= 2


def test_a_flat_fee_that_many_equal_rows_share_is_kept(rng):
    plans = np.r_[["enterprise"] * 15, rng.choice(["free", "basic", "pro"], 985)]
    y = np.where(plans == "enterprise", 5000, 20.0 * (plans == "pro") + rng.normal(size=1000))
    found = regressor().fit(plans[:, None], y).predict([["enterprise"], ["pro"], ["free"]])
    assert found == pytest.approx([5000, 20, 0], rel=0.01, abs=3)


def test_two_sites_confirm_an_effect_whose_size_differs(rng):
    X, sites = rng.integers(0, 2, (600, 6)), np.arange(600) % 2
    y = X[:, 0] * (1 + 1.5 * sites) + 0.3 * rng.normal(size=600)
    assert regressor().fit(X, y, groups=sites).score(X, y) > 0.4
