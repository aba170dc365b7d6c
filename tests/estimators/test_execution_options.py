import numpy as np
import pytest
from qiskit.transpiler import generate_preset_pass_manager
from qiskit_aer.noise import NoiseModel
from qiskit_aer.primitives import EstimatorV2 as AerEstimator
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from sklearn.base import clone

from qiskit_boolean_vqml import (
    BooleanClassifier,
    BooleanRegressor,
    FastEstimator,
    QRACEmbedding,
    load,
)
from qiskit_boolean_vqml._utils.bits import cube

X = cube(4)
Y = X[:, 0] + 2.0 * X[:, 3]


def test_options_reach_predict_and_survive_a_refit_and_a_clone():
    model = BooleanRegressor(random_state=0).fit(X, Y)
    model.set_params(estimator=FastEstimator(seed=0), precision=0.1)
    errors = model.predict(X, return_std=True)[1]
    assert errors.min() > 0.05
    for fitted in (clone(model).fit(X, Y), model.fit(X, Y)):
        np.testing.assert_allclose(fitted.predict(X, return_std=True)[1], errors)
    model.precision = None
    np.testing.assert_allclose(model.predict(X), Y, atol=1e-9)


def test_a_saved_model_has_its_embeddings_name_and_no_place_to_run(tmp_path):
    manager = generate_preset_pass_manager(backend=FakeManilaV2())
    options = {"estimator": FastEstimator(), "pass_manager": manager, "precision": 0.1}
    model = BooleanRegressor(embedding=QRACEmbedding(4, bits_per_qubit=2), **options)
    assert clone(model).pass_manager is manager
    model.fit(X, Y).save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert loaded.embedding == "qrac2"
    np.testing.assert_allclose(loaded.predict(X), Y, atol=1e-9)


@pytest.mark.parametrize("kind", [BooleanRegressor, BooleanClassifier])
def test_a_model_trained_under_a_backends_noise_predicts_as_on_aer(kind):
    backend = FakeManilaV2()
    manager = generate_preset_pass_manager(backend=backend, seed_transpiler=0)
    noisy = FastEstimator.from_backend(backend)
    model = kind("single", estimator=noisy, pass_manager=manager, random_state=0).fit(X, Y)
    options = {"method": "density_matrix", "noise_model": NoiseModel.from_backend(backend)}
    on_aer = model.on(AerEstimator(options={"backend_options": options}), pass_manager=manager)
    np.testing.assert_allclose(on_aer.predict(X), model.predict(X), atol=1e-6)
    assert on_aer.score(X, Y) > 0.99
