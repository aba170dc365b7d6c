import tracemalloc
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import AerSimulator
from sklearn.datasets import load_wine
from sklearn.model_selection import KFold, cross_val_score, train_test_split

from qiskit_boolean_vqml import (
    BitEncoder,
    BooleanClassifier,
    BooleanRegressor,
    FourierSpectrum,
    LinearQNN,
    PhaseEmbedding,
    QRACEmbedding,
)
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.library import default_ansatz

RNG = np.random.default_rng(0)
X, X_NEW = RNG.integers(0, 2, (2, 240, 6))
NOISE = RNG.normal(size=240)


def signal(rows):
    return 2.0 * (rows[:, 0] ^ rows[:, 4]) + rows[:, 2]


OPTIONS = [
    {"model": model, "embedding": embedding, "solver": solver}
    for model in ("ensemble", "single")
    for embedding in ("phase", "qrac")
    for solver in ("convex", "variational")
] + [{"model": "junta", "embedding": embedding} for embedding in ("phase", "qrac")]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options.values()))
@pytest.mark.parametrize("kind", [BooleanRegressor, BooleanClassifier])
def test_every_model_learns_and_predicts_through_its_circuits(kind, options):
    model = kind(random_state=0, **options).fit(X[:, :5], signal(X))
    assert model.score(X_NEW[:, :5], signal(X_NEW)) > 0.97
    decide = "predict" if kind is BooleanRegressor else "decision_function"
    rows = X_NEW[:4, :5]
    values = getattr(model, decide)(rows).reshape(4, -1)
    on_qiskit = getattr(model.on(StatevectorEstimator()), decide)(rows).reshape(4, -1)
    assert np.allclose(on_qiskit, values, rtol=0, atol=1e-9)
    assert np.allclose(np.column_stack([one(rows) for one in model.spectra_]), values, atol=1e-8)


@pytest.mark.parametrize("embedding", ["phase", "qrac"])
def test_the_variational_ensemble_trains_from_nothing(embedding):
    model = BooleanRegressor(solver="variational", embedding=embedding, random_state=0)
    model.fit(X, signal(X) + 0.1 * NOISE)
    assert model.history_[0] == pytest.approx(1, abs=0.05)
    assert model.history_[-1] < 0.02
    assert all(member.ansatz.num_parameters for member in model.qnn_.members)
    assert not any(member.observables.paulis.x.any() for member in model.qnn_.members)


def test_variational_training_runs_on_the_estimator():
    class Counting(StatevectorEstimator):
        runs = 0

        def run(self, pubs, **options):
            self.runs += 1
            return super().run(pubs, **options)

    live = Counting()
    model = BooleanRegressor("single", estimator=live, max_iter=3, random_state=0)
    assert model.fit(X[:, :2], X[:, 0]).n_iter_ <= 3 <= live.runs
    assert model.history_[-1] < model.history_[0]


@pytest.mark.parametrize("labels", [(-1, 1), (False, True), ("no", "yes"), (2.0, 7.0)])
def test_any_labels_give_the_same_model(labels):
    y = (signal(X) + NOISE > 1.5).astype(int)
    expected = BooleanClassifier(random_state=0).fit(X, y).predict(X_NEW)
    named = np.array(labels)
    for given in (named[y], named[y].astype(object)):
        predicted = BooleanClassifier(random_state=0).fit(X, given).predict(X_NEW)
        assert predicted.tolist() == named[expected].tolist()


@pytest.mark.parametrize(("scale", "offset"), [(100, 7), (1e-200, 0), (1e200, 0), (1, 1e6)])
def test_the_targets_units_do_not_matter(scale, offset):
    y = signal(X) + 0.1 * NOISE
    plain = BooleanRegressor(random_state=0).fit(X, y)
    scaled = BooleanRegressor(random_state=0).fit(X, scale * y + offset)
    assert np.allclose((scaled.predict(X_NEW) - offset) / scale, plain.predict(X_NEW), atol=0.02)
    assert scaled.spectrum_[(0, 4)] / scale == pytest.approx(-1, abs=0.03)


def test_probabilities_of_four_classes_sum_to_one_and_agree_with_predict():
    y = np.array(list("dcba"))[np.clip(np.round(signal(X) + 0.3 * NOISE), 0, 3).astype(int)]
    y[0] = "only once"
    model = BooleanClassifier(random_state=0).fit(X, y)
    chances = model.predict_proba(X_NEW)
    assert np.allclose(chances.sum(axis=1), 1)
    assert np.array_equal(model.classes_[chances.argmax(axis=1)], model.predict(X_NEW))
    assert model.score(X_NEW, np.array(list("dcba"))[signal(X_NEW).astype(int)]) > 0.97


def test_sample_weights_decide_between_conflicting_rows_at_any_scale():
    rows, y = np.vstack([X, X]), np.concatenate([X[:, 0], 1 - X[:, 0]])
    for scale in (1e-9, 1e9):
        weights = scale * np.repeat([3.0, 1.0], 240)
        model = BooleanRegressor(random_state=0).fit(rows, y, weights)
        assert model.spectrum_[(0,)] == pytest.approx(-0.25, abs=0.05)


def test_rows_of_weight_zero_are_as_good_as_absent():
    rows, y = np.vstack([X, X_NEW + 5]), np.concatenate([signal(X) + NOISE, np.full(240, 1e300)])
    weighted = BooleanRegressor(random_state=0).fit(rows, y, np.repeat([1, 0], 240))
    plain = BooleanRegressor(random_state=0).fit(X, y[:240])
    assert np.allclose(weighted.predict(X_NEW), plain.predict(X_NEW))


def test_class_weights_move_the_decision():
    y = (X[:, 0] == 1) & (NOISE > 0.5)
    assert BooleanClassifier(random_state=0).fit(X, y).predict(X_NEW).mean() < 0.1
    for class_weight in ("balanced", {True: 8, False: 1}):
        model = BooleanClassifier(class_weight=class_weight, random_state=0).fit(X, y)
        assert model.score(X_NEW, X_NEW[:, 0] == 1) > 0.9


@pytest.mark.parametrize("num_bits", [1, 2, 3, 4, 5, 6, 8])
def test_truth_tables_are_fitted_exactly(num_bits):
    rng = np.random.default_rng(num_bits)
    rows = rng.permutation(cube(num_bits))
    counts, arbitrary = rows.sum(axis=1), np.arange(len(rows)) % 3
    for y in (counts % 2, 2 * counts > num_bits, counts == num_bits, arbitrary):
        assert BooleanClassifier(random_state=0).fit(rows, y).score(rows, y) == 1
        assert np.allclose(BooleanRegressor(random_state=0).fit(rows, y).predict(rows), y)


def test_a_parity_is_completed_from_most_of_a_tiny_table():
    rows, y = cube(4), cube(4).sum(axis=1) % 2
    assert BooleanClassifier(random_state=0).fit(rows[:13], y[:13]).score(rows, y) == 1


def test_a_truth_table_gives_back_its_spectrum():
    rng = np.random.default_rng(0)
    function = FourierSpectrum(5, {term: rng.normal() for term in combinations(range(5), 3)}) + 7
    model = BooleanRegressor(random_state=0).fit(cube(5), function(cube(5)))
    assert model.spectrum_.isclose(function)
    assert model.validation_error_ is None


def test_a_complete_table_of_measurements_is_still_smoothed():
    rows = cube(7)
    y = signal(rows) + 0.5 * NOISE[:128]
    assert BooleanRegressor(random_state=0).fit(rows, y).score(rows, signal(rows)) > 0.95


def test_labels_that_contradict_each_other_are_not_a_truth_table():
    rows = np.tile(cube(3), (20, 1))
    y = rows[:, 0] ^ (np.arange(160) >= 152)
    assert BooleanClassifier(random_state=0).fit(rows, y).score(rows, rows[:, 0]) == 1


@pytest.mark.parametrize("embedding", ["phase", "qrac"])
def test_variational_members_for_parities_do_not_fit_noise(embedding):
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 2, (1200, 12))
    terms = {tuple(sorted(rng.permutation(12)[:5].tolist())): 1.0 for _ in range(6)}
    y = FourierSpectrum(12, terms)(rows)
    model = BooleanRegressor(solver="variational", embedding=embedding, random_state=0)
    assert model.fit(rows[:240], y[:240] + 0.7 * NOISE).score(rows[240:], y[240:]) > 0.9


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options.values()))
def test_a_constant_target_is_predicted(options):
    model = BooleanRegressor(random_state=0, **options).fit(X[:40, :3], np.full(40, 3.0))
    assert model.predict(X_NEW[:, :3]) == pytest.approx(3, abs=0.01)


def test_a_junta_gives_an_unseen_pattern_the_commoner_class():
    rows = X[~X[:, :3].all(axis=1)]
    model = BooleanClassifier("junta", random_state=0).fit(rows, rows[:, :3].any(axis=1))
    assert model.predict_proba([[1] * 6])[0, 1] > 0.9


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", ["ensemble", "single", "junta"])
def test_a_table_with_no_usable_column_gives_the_mean(model):
    names = [[f"row {index}"] for index in range(100)]
    fitted = BooleanRegressor(model, random_state=0).fit(names, NOISE[:100] + 5)
    assert fitted.predict(names[:2]) == pytest.approx(NOISE[:100].mean() + 5, abs=0.05)
    assert fitted.predict(np.empty((0, 1))).shape == (0,)


def test_a_fixed_observable_is_scaled_to_the_target():
    qnn = LinearQNN(PhaseEmbedding(2), default_ansatz(2), SparsePauliOp("ZZ"), num_inputs=6)
    y = 100 * (X[:, 0] ^ X[:, 1]) + 7
    assert BooleanRegressor(qnn, random_state=0).fit(X, y).score(X, y) > 0.999
    assert BooleanClassifier(qnn, random_state=0).fit(X, y).score(X, y) == 1


def test_a_poor_fit_names_the_terms_out_of_reach():
    with pytest.warns(UserWarning, match="x0.*x1"):
        BooleanRegressor("single", random_state=0).fit(X, X[:, 0] ^ X[:, 1])


def test_standard_errors_match_the_spread_of_predictions():
    model = BooleanRegressor(embedding="qrac", random_state=0).fit(X, 50 * signal(X))
    assert not model.predict(X[:1], return_std=True)[1].any()
    noisy = model.on(AerSimulator(), precision=0.05)
    values, errors = np.array(
        [noisy.predict(cube(6)[:16], return_std=True) for _ in range(10)]
    ).swapaxes(0, 1)
    assert 0.6 < np.std((values - model.predict(cube(6)[:16])) / errors) < 1.5


def test_a_seed_fixes_the_model_and_no_global_generator_is_used():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (BooleanRegressor(random_state=1).fit(X, signal(X) + NOISE) for _ in range(2))
    BooleanRegressor().fit(X, signal(X))
    assert np.array_equal(first.weights_, second.weights_)
    assert np.array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_a_million_rows_stream_through_less_memory_than_their_bits():
    rng = np.random.default_rng(0)
    table = rng.integers(0, 60, (1_000_000, 3), dtype=np.uint8)
    y = table[:, 0] == 7
    model = BooleanClassifier(encoder=BitEncoder(categorical=[0, 1, 2]), random_state=0)
    model.fit(table[:3000], y[:3000]).predict(table[:10])
    tracemalloc.start()
    predicted = model.predict(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(predicted, y)
    assert peak < 0.5 * len(table) * model.qnn_.num_inputs


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"model": "forest"}, X[:, 0], "model must be"),
        ({"solver": "adam"}, X[:, 0], "solver must be"),
        ({"embedding": "zz"}, X[:, 0], "embedding must be"),
        ({"max_qubits": 13}, X[:, 0], "at most 12"),
        ({"random_state": -1}, X[:, 0], "random_state"),
        ({"class_weight": "equal"}, X[:, 0], "class_weight"),
        ({"class_weight": {0: -1, 1: 1}}, X[:, 0], "class_weight"),
        ({"class_weight": {"0": 5}}, X[:, 0], "class_weight"),
        ({"model": LinearQNN(QRACEmbedding(5))}, X[:, 0], "num_inputs=6"),
        ({"model": LinearQNN(QRACEmbedding(6))}, signal(X), "y needs 4"),
        ({}, np.ones(240), "at least 2 classes"),
        ({}, pd.Series(["a", None] * 120), "missing label"),
        ({}, np.array(["a", 1] * 120, dtype=object), "mixes text"),
        ({}, ["a", np.nan] * 120, "missing label"),
        ({}, ["a", 1] * 120, "mixes text"),
        ({}, X[:9, 0], "inconsistent numbers of samples"),
    ],
)
def test_bad_input_is_named(options, y, message):
    with pytest.raises(ValueError, match=message):
        BooleanClassifier(**options).fit(X, y)


@pytest.mark.filterwarnings("ignore")
def test_an_identifier_is_refused_as_the_target():
    with pytest.raises(ValueError, match="2,000 classes"):
        BooleanClassifier().fit(np.zeros((2000, 1)), np.arange(2000))


def test_continuous_columns_are_learnt():
    rows, new_rows, y, new_y = train_test_split(*load_wine(return_X_y=True), random_state=0)
    assert BooleanClassifier(random_state=0).fit(rows, y).score(new_rows, new_y) > 0.93


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "model", "least"),
    [
        ("house_votes_84", BooleanClassifier("single", embedding="qrac"), 0.90),
        ("tic_tac_toe", BooleanClassifier(), 0.98),
        ("parity5_plus_5", BooleanClassifier(), 1.0),
        ("phillips2021_cr6261_h1", BooleanRegressor(), 0.96),
        ("phillips2021_cr6261_h1", BooleanRegressor(solver="variational"), 0.95),
    ],
)
def test_public_tables(public_table, name, model, least):
    table, folds = public_table(name), KFold(3, shuffle=True, random_state=0)
    model.set_params(random_state=0)
    scores = cross_val_score(model, table.iloc[:, :-1], table["target"], cv=folds)
    assert scores.mean() >= least
