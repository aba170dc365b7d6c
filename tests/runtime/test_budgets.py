import numpy as np
import pytest
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeGuadalupeV2, FakeManilaV2

from qiskit_boolean_vqml import (
    BooleanClassifier,
    BooleanRegressor,
    BudgetExceededError,
    EnsembleQNN,
    FidelityKernel,
    LinearQNN,
    PackingEstimator,
    PhaseEmbedding,
    QRACEmbedding,
    tic_tac_toe,
    train,
)
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.library import default_ansatz
from tests.runtime.fake_service import Api, remote_backend

QNN = EnsembleQNN.covering(4, 2, embedding="phase", num_qubits=2)
X, WEIGHTS = cube(4), np.random.default_rng(0).normal(size=QNN.num_weights)


@pytest.mark.parametrize("budget", [{"shots": 3000}, {"shots": 200_000}, {"seconds": 9}])
def test_each_call_spends_nearly_all_of_its_budget_and_no_more(budget):
    ((name, most),) = budget.items()
    for call in ("forward", "backward"):
        device = PackingEstimator(FakeManilaV2(), seed=0)
        plan = QNN.on(device, **budget).plan(X, WEIGHTS, gradient=call == "backward")
        getattr(QNN.on(device, **budget), call)(X, WEIGHTS)
        assert plan == device.usage
        assert 0.6 * most < getattr(device.usage, name) <= most


def test_the_service_runs_no_more_than_the_budget(tmp_path):
    api = Api(tmp_path)
    values, errors = QNN.on(remote_backend(api), shots=20_000).forward(X, WEIGHTS, return_std=True)
    assert 16_000 < api.paid_shots <= 20_000
    assert (np.abs(values - QNN.forward(X, WEIGHTS)) < 5 * errors + 1e-9).all()


@pytest.mark.parametrize("name", ["shots", "seconds"])
def test_a_budget_that_is_too_small_is_refused_with_the_least_that_would_do(name):
    device = PackingEstimator(FakeManilaV2())
    with pytest.raises(BudgetExceededError, match=f"needs at least .* passes {name}=1,") as refusal:
        QNN.on(device, **{name: 1}).forward(X, WEIGHTS)
    assert device.usage.jobs == 0
    least = getattr(refusal.value.needed, name)
    with pytest.raises(BudgetExceededError):
        QNN.on(device, **{name: least - 1}).forward(X, WEIGHTS)
    QNN.on(device, **{name: least}).forward(X, WEIGHTS)
    assert getattr(device.usage, name) == least


def test_shots_follow_neymans_rule():
    # Fair coins of sizes 1, 1, 1 and 9 reach a variance of (1 + 1 + 1 + 9)^2 / shots.
    members = [
        LinearQNN(PhaseEmbedding(w), observables=SparsePauliOp("Z" * w, c))
        for w, c in zip(range(1, 5), [1, 1, 1, 9], strict=True)
    ]
    device = PackingEstimator(AerSimulator(), max_copies=1, seed=0)
    error = EnsembleQNN(members).on(device, shots=100_000).forward([0] * 4, [], return_std=True)[1]
    assert error.item() == pytest.approx(12 / 100_000**0.5, rel=0.05)


@pytest.fixture(scope="module")
def table():
    bits = np.random.default_rng(0).integers(0, 2, (700, 9))
    y = 3.0 * bits[:, 0] + bits[:, 1] * bits[:, 4] - (bits[:, 2] ^ bits[:, 6] ^ bits[:, 8]) / 2
    return bits, 40 * y + np.random.default_rng(1).normal(0, 3, 700)


def test_a_qrac_ensemble_needs_half_the_shots_of_an_even_split():
    table = tic_tac_toe()
    model = BooleanClassifier(embedding="qrac", random_state=0).fit(*table)
    rows, devices = table[0][::60], [PackingEstimator(FakeGuadalupeV2(), seed=0) for _ in range(2)]
    even = model.on(devices[0], precision=0.1).decision_function(rows, True)[1]
    values, errors = model.on(devices[1], shots=devices[0].usage.shots // 2).decision_function(
        rows, True
    )
    assert np.mean(errors**2) < np.mean(even**2)
    assert np.std((values - model.decision_function(rows)) / errors) < 2


@pytest.mark.parametrize("kind", [BooleanClassifier, BooleanRegressor])
def test_a_fitted_estimator_spends_only_what_its_answer_needs(kind, table):
    rows, y = tic_tac_toe() if kind is BooleanClassifier else table
    model = kind(random_state=0).fit(rows, y)
    device = PackingEstimator(FakeFez(), seed=0)
    plan = model.on(device).plan(rows)
    assert model.on(device).score(rows, y) > model.score(rows, y) - 0.005
    assert plan == device.usage
    full = device.plan(model.qnn_.pubs(model.encode(rows), model.weights_))
    assert plan.shots < full.shots / (50 if kind is BooleanClassifier else 10)
    assert model.on(PackingEstimator(FakeFez(), precision=1 / 64)).plan(rows) == full


def test_a_kernel_keeps_to_one_budget_for_all_its_embeddings():
    members = [LinearQNN(QRACEmbedding(count), default_ansatz(1, 0)) for count in (2, 3)]
    kernel, device = FidelityKernel(EnsembleQNN(members)), PackingEstimator(AerSimulator(), seed=0)
    np.testing.assert_allclose(kernel.on(device, shots=500)(cube(3)), kernel(cube(3)), atol=0.1)
    assert 300 < device.usage.shots <= 500


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (AerSimulator(), {"shots": -1}, "shots"),
        (AerSimulator(), {"seconds": float("nan")}, "seconds"),
        (AerSimulator(), {"shots": 9, "precision": 0.1}, "only one"),
        (StatevectorEstimator(), {"shots": 9}, "need a backend"),
        (None, {"seconds": 9}, "need a backend"),
    ],
)
def test_bad_budgets_are_refused(estimator, options, message):
    with pytest.raises(ValueError, match=message):
        QNN.on(estimator, **options)


def test_a_refit_is_bought_once_and_kept_when_no_gradient_can_be_afforded():

    qnn, X = LinearQNN(QRACEmbedding(6), default_ansatz(2)), cube(6)
    y = X[:, 0] ^ X[:, 3]
    start = train(qnn, X, y, seed=0).weights * np.where(qnn.observable_mask, 0.7, 1)
    device, loss = PackingEstimator(FakeManilaV2(), max_seconds=100), qnn.objective(X, y).value
    with pytest.raises(BudgetExceededError) as caught:
        train(qnn.on(device), X, y, initial_weights=start, seed=0)
    assert loss(caught.value.result.weights) < loss(start) / 5
    again, options = PackingEstimator(FakeManilaV2()), {"frozen": ~qnn.observable_mask}
    train(qnn.on(again), X, y, initial_weights=start, restarts=3, seed=0, **options)
    assert again.usage.shots == device.usage.shots
