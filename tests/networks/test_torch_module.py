import copy
import pickle

import numpy as np
import pytest
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp

from qiskit_boolean_vqml import EnsembleQNN, JuntaQNN, LinearQNN, QRACEmbedding, TrainableObservable
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.library import default_ansatz

torch = pytest.importorskip("torch")

from qiskit_machine_learning.connectors import TorchConnector  # noqa: E402
from qiskit_machine_learning.neural_networks import EstimatorQNN  # noqa: E402

from qiskit_boolean_vqml.networks.torch_module import TorchQNN  # noqa: E402

ROWS = torch.tensor(cube(6))


def two_outputs():
    return LinearQNN(QRACEmbedding(6), default_ansatz(2), TrainableObservable.diagonal(2, 2))


MODELS = {
    "linear": two_outputs,
    "ensemble": lambda: EnsembleQNN([two_outputs(), two_outputs().with_bits([0, 3, 4, 1, 2, 5])]),
    "junta": lambda: JuntaQNN(6, 2),
}


@pytest.mark.parametrize("name", MODELS)
def test_gradients_match_finite_differences(name):
    layer = TorchQNN(MODELS[name](), seed=0, dtype=torch.float64)

    def outputs(weight):
        return torch.func.functional_call(layer, {"weight": weight}, (ROWS[::9],))

    assert torch.autograd.gradcheck(outputs, layer.weight)


@pytest.mark.parametrize("name", MODELS)
def test_torch_connector_takes_our_networks_and_agrees(name):
    connectors = pytest.importorskip("qiskit_machine_learning.connectors")
    qnn = MODELS[name]()
    weights = qnn.initial_weights(0)
    layers = TorchQNN(qnn, weights), connectors.TorchConnector(qnn, weights)
    for layer in layers:
        outputs = layer(ROWS.float())
        np.testing.assert_allclose(outputs.detach(), qnn.forward(ROWS.numpy(), weights), atol=1e-6)
        outputs.exp().sum().backward()
    torch.testing.assert_close(*(layer.weight.grad for layer in layers), atol=1e-4, rtol=1e-4)


def test_it_trains_inside_a_model_without_a_jacobian(monkeypatch):
    qnn = two_outputs()
    monkeypatch.setattr(type(qnn.bind(ROWS.numpy())), "jacobian", lambda *_: pytest.fail("built"))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = torch.nn.Sequential(TorchQNN(qnn), torch.nn.Linear(2, 2))
    labels = (ROWS[:, 0] ^ ROWS[:, 4]).long()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(100):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(ROWS), labels).backward()
        optimizer.step()
    for same in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert (same(ROWS).argmax(dim=1) == labels).all()


def test_an_estimator_gives_the_same_gradient():
    layers = [TorchQNN(two_outputs().on(where), seed=0) for where in (None, StatevectorEstimator())]
    for layer in layers:
        layer(ROWS[5:7]).square().sum().backward()
    torch.testing.assert_close(layers[0].weight.grad, layers[1].weight.grad)


def test_shapes_and_a_batch_that_is_edited_in_place():
    layer, rows = TorchQNN(two_outputs(), seed=0), ROWS.clone()
    with torch.no_grad():
        expected = layer(rows)
        torch.testing.assert_close(layer(rows.copy_(ROWS.flip(0))), expected.flip(0))
    torch.testing.assert_close(layer(ROWS.reshape(4, 16, 6)), expected.reshape(4, 16, 2))
    torch.testing.assert_close(layer(ROWS[3]), expected[3])
    assert layer(ROWS[:0]).shape == (0, 2)


def test_inputs_that_want_a_gradient_or_are_not_bits_are_refused():
    layer = TorchQNN(two_outputs())
    with pytest.raises(ValueError, match="first layer"):
        layer(ROWS.float().requires_grad_())
    with pytest.raises(ValueError, match="only 0 and 1"):
        layer(0.5 * ROWS)


def test_bfloat16_bits_are_read_and_other_models_refused():
    layer = TorchQNN(two_outputs(), seed=0)
    torch.testing.assert_close(layer(ROWS.bfloat16()), layer(ROWS))
    with pytest.raises(TypeError, match="qnn must be"):
        TorchQNN(default_ansatz(2))


@pytest.mark.parametrize("estimator", [None, StatevectorEstimator()])
def test_layers_before_it_get_the_gradients_of_torch_connector(estimator):
    features, ansatz = zz_feature_map(2), real_amplitudes(2, reps=1)
    arguments = {
        "circuit": features.compose(ansatz),
        "input_params": features.parameters,
        "weight_params": ansatz.parameters,
        "observables": [SparsePauliOp("ZI"), SparsePauliOp("XY")],
    }
    start, gradients = np.linspace(0.1, 1, 4), []
    for layer in (
        TorchQNN(LinearQNN.from_circuit(**arguments, estimator=estimator), start),
        TorchConnector(EstimatorQNN(**arguments, input_gradients=True), start),
    ):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(3, 2), layer, torch.nn.Linear(2, 1))
        model(torch.randn(3, 3)).square().sum().backward()
        gradients.append(torch.cat([each.grad.ravel() for each in model.parameters()]))
    torch.testing.assert_close(*gradients)


def test_real_inputs_pass_the_gradient_check_with_any_leading_axes():
    features = zz_feature_map(2)
    layer = TorchQNN(LinearQNN.from_circuit(features, features.parameters, [], "XZ")).double()
    X = torch.linspace(0, 1, 12, dtype=torch.float64).reshape(2, 3, 2).requires_grad_()
    assert torch.autograd.gradcheck(layer, [X])
