"""scikit-learn's own checks, and its tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from qiskit.primitives import StatevectorEstimator
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import VarianceThreshold
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from qiskit_boolean_vqml import BooleanClassifier, BooleanRegressor

EXEMPTIONS = {
    f"check_sample_weight_equivalence_on_{form}_data": (
        "The validation folds are random, and differ between weighted rows and their copies."
    )
    for form in ("dense", "sparse")
}
X = np.random.default_rng(0).integers(0, 2, (120, 5))
Y = X[:, 0] ^ X[:, 3]


@parametrize_with_checks(
    [BooleanClassifier(), BooleanRegressor()], expected_failed_checks=lambda _: EXEMPTIONS
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline_in_two_processes():
    pipeline = make_pipeline(VarianceThreshold(), BooleanClassifier(random_state=0))
    grid = {"booleanclassifier__max_qubits": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(X, Y)
    assert search.best_params_ == {"booleanclassifier__max_qubits": 2}
    assert search.best_score_ == 1


def test_a_clone_shares_the_live_estimator_and_nothing_fitted():
    live = StatevectorEstimator()
    model = BooleanClassifier(estimator=live, class_weight={0: 1, 1: 2}).fit(X, Y)
    cloned = clone(model)
    assert cloned.estimator is live is model.estimator is model.qnn_.estimator
    assert cloned.get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        cloned.predict(X)


def test_on_leaves_the_original_and_works_before_a_fit():
    live, model = StatevectorEstimator(), BooleanRegressor(random_state=0)
    assert model.on(live).fit(X, Y).qnn_.estimator is live
    assert model.estimator is None
    assert model.fit(X, Y).on(live).on(None).qnn_.estimator is None


def test_feature_names_are_checked_pickled_and_forgotten_on_refit():
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = pickle.loads(pickle.dumps(BooleanClassifier(random_state=0).fit(frame, Y)))
    assert model.feature_names_in_.tolist() == list("abcde")
    assert model.score(frame, Y) == 1
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("edcba")])
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


def test_a_failed_fit_keeps_the_earlier_model():
    model = BooleanClassifier(random_state=0).fit(X, Y)
    with pytest.raises(ValueError, match="max_iter"):
        model.set_params(max_iter=0).fit(X[:, :2], Y + 5)
    assert model.score(X, Y) == 1
