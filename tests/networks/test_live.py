import copy
import pickle

import pytest
from qiskit.primitives import BackendEstimatorV2
from qiskit_ibm_runtime import Batch, Estimator
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qiskit_boolean_vqml import BooleanRegressor, FidelityKernel, LinearQNN, PhaseEmbedding
from tests.runtime.fake_service import Api, remote_backend

HOLDERS = [
    lambda place: LinearQNN(PhaseEmbedding(2), estimator=place),
    lambda place: FidelityKernel(PhaseEmbedding(2), estimator=place),
    lambda place: BooleanRegressor(estimator=place),
]
PLACES = [lambda backend: backend, Batch, Estimator, lambda one: BackendEstimatorV2(backend=one)]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("holder", HOLDERS)
def test_an_account_is_shared_by_copies_and_never_pickled(holder, place, tmp_path):
    live = place(remote_backend(Api(tmp_path)))
    model = holder(live)
    assert copy.copy(model).estimator is copy.deepcopy(model).estimator is live
    with pytest.raises(TypeError, match="API token"):
        pickle.dumps(model)
    assert pickle.loads(pickle.dumps(model.on(None))).estimator is None


def test_an_objective_on_an_account_is_not_pickled(tmp_path):
    qnn = LinearQNN(PhaseEmbedding(1), estimator=Estimator(remote_backend(Api(tmp_path))))
    with pytest.raises(TypeError, match="API token"):
        pickle.dumps(qnn.objective([[0]], [1]))


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_model_on_a_fake_backend_pickles(holder):
    assert pickle.loads(pickle.dumps(holder(FakeManilaV2()))).estimator.name == "fake_manila"
