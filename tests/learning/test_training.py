import dataclasses
import functools
import os
import pickle
import random
import threading

import joblib
import numpy as np
import pytest
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import AerSimulator
from qiskit_algorithms import optimizers
from qiskit_algorithms.utils import algorithm_globals
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression, Ridge

from qiskit_boolean_vqml import (
    EnsembleQNN,
    LinearQNN,
    PhaseEmbedding,
    QRACEmbedding,
    TrainableObservable,
    runtime_batch,
    train,
)
from qiskit_boolean_vqml._utils.bits import cube
from qiskit_boolean_vqml.learning.expressivity.unreachable import UnreachableTermsWarning
from qiskit_boolean_vqml.learning.training.monitor import LossBar
from qiskit_boolean_vqml.learning.training.runs import Job
from qiskit_boolean_vqml.library import default_ansatz
from qiskit_boolean_vqml.networks.objective import Objective

X = cube(6)
SIGNS = 1.0 - 2 * X
Y = 0.5 * SIGNS[:, 0] * SIGNS[:, 3] - 0.3 * SIGNS[:, 1] + 0.2

OPTIMIZERS = {
    "lbfgs": lambda: "lbfgs",
    "adam": lambda: "adam",
    "ADAM": lambda: optimizers.ADAM(maxiter=60, lr=0.1),
    "SPSA": lambda: optimizers.SPSA(maxiter=150),
    "COBYLA": lambda: optimizers.COBYLA(maxiter=60),
    "SLSQP": lambda: optimizers.SLSQP(maxiter=30),
    "AQGD": lambda: optimizers.AQGD(maxiter=20, eta=0.05),
    "GradientDescent": lambda: optimizers.GradientDescent(maxiter=60, learning_rate=0.3),
    "scipy": lambda: functools.partial(minimize, method="CG"),
    "bare function": lambda: lambda fun, x0: minimize(fun, x0, method="Powell").x,
}


@pytest.fixture(scope="module")
def qnn():
    return LinearQNN(QRACEmbedding(6), default_ansatz(2))


def linear_model(num_outputs=1):
    """Its outputs are a constant plus weighted signs of four bits."""
    paulis = ["IIII", "IIIX", "IIXI", "IXII", "XIII"]
    return LinearQNN(PhaseEmbedding(4), observables=TrainableObservable(paulis, num_outputs))


def noisy_table(seed, rows=300):
    rng = np.random.default_rng(seed)
    bits = rng.integers(0, 2, (rows, 4))
    features = np.column_stack([np.ones(rows), 1 - 2 * bits])
    return bits, features, features @ rng.normal(size=5) + rng.normal(size=rows), rng.random(rows)


def with_shots():
    small = LinearQNN(QRACEmbedding(3), default_ansatz(1))
    return small.on(None, precision=0.02), cube(3), 0.5 - cube(3)[:, 1]


def test_default_fits_a_reachable_function_exactly(qnn):
    result = train(qnn, X, Y, seed=0)
    np.testing.assert_allclose(qnn.forward(X, result.weights)[:, 0], Y, atol=1e-4)
    assert result.loss == result.history[-1] < 1e-10
    assert list(result.history) == sorted(result.history, reverse=True)
    assert result.stop_reason == "converged"
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.loss = 0.0


@pytest.mark.parametrize("seed", range(3))
def test_weighted_penalised_squared_error_is_ridge_regression(seed):
    bits, features, y, weights = noisy_table(seed)
    result = train(linear_model(), bits, y, sample_weight=weights, l2=0.3, seed=seed)
    ridge = Ridge(0.3 * weights.sum(), fit_intercept=False).fit(features, y, weights)
    np.testing.assert_allclose(result.weights, ridge.coef_, atol=1e-5)


@pytest.mark.parametrize("num_classes", [2, 3])
def test_cross_entropy_is_logistic_regression(num_classes):
    bits, features, y, _ = noisy_table(1)
    labels = np.argsort(np.argsort(y)) * num_classes // len(y)
    loss, outputs = ("logistic", 1) if num_classes == 2 else ("softmax", num_classes)
    result = train(linear_model(outputs), bits, labels, loss=loss, l2=0.01, diagnose=False)
    peer = LogisticRegression(fit_intercept=False, tol=1e-10)
    peer.fit(features, labels, np.full(len(y), 1 / (2 * 0.01 * len(y))))
    np.testing.assert_allclose(result.weights, peer.coef_.ravel(), atol=1e-4)


def test_penalty_spares_angles_unless_there_is_nothing_else(qnn):
    start = qnn.initial_weights(0)
    plain = qnn.objective(X, Y)(start)[0]
    penalised = train(qnn, X, Y, l2=2.0, initial_weights=start, max_iter=0, diagnose=False)
    assert penalised.loss == pytest.approx(plain + 2 * (start[-4:] ** 2).sum())
    fixed = LinearQNN(QRACEmbedding(6), default_ansatz(2), SparsePauliOp("ZZ"))
    assert np.abs(train(fixed, X, Y, l2=100.0, seed=0, diagnose=False).weights).max() < 0.01


@pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (100, 7), (1e9, 0), (1, 1000)])
def test_units_of_y_do_not_matter(qnn, scale, offset):
    result = train(qnn, X, scale * Y + offset, seed=0)
    assert result.loss < 1e-4 * scale**2


def test_minibatches_reach_the_weighted_optimum():
    bits, features, y, weights = noisy_table(2)
    weights = weights**4
    result = train(linear_model(), bits, y, sample_weight=weights, batch_size=10, seed=0)
    exact = Ridge(0, fit_intercept=False).fit(features, y, weights).coef_
    np.testing.assert_allclose(result.weights, exact, atol=0.05)
    objective = linear_model().objective(bits, y, sample_weight=weights)
    assert result.loss == pytest.approx(objective.value(result.weights))


def test_a_few_minibatches_do_not_throw_a_large_ensemble_off():
    bits = np.random.default_rng(0).integers(0, 2, (2000, 12))
    y = (bits[:, 0] ^ bits[:, 4]) - bits[:, 2]
    qnn = EnsembleQNN.covering(12, 3, embedding="qrac", num_qubits=3)
    assert train(qnn, bits, y, batch_size=16, max_iter=100, seed=0).loss < 0.1 * y.var()


def test_spsa_compares_values_on_the_same_batch():
    bits, _, y, _ = noisy_table(3)
    spsa = optimizers.SPSA(maxiter=20, learning_rate=1e-9, perturbation=1e-9)
    result = train(linear_model(), bits, y, optimizer=spsa, batch_size=10, seed=0, diagnose=False)
    pairs = np.reshape(result.history[:40], (20, 2))
    np.testing.assert_allclose(pairs[:, 0], pairs[:, 1], rtol=1e-6)
    assert len(set(pairs[:, 0].round(3))) > 15


@pytest.mark.parametrize("scale", [0.01, 1, 100])
@pytest.mark.parametrize("options", [{}, {"batch_size": 32}])
def test_spsa_without_a_learning_rate_fits_a_trainable_observable(qnn, scale, options):
    spsa, y = optimizers.SPSA(maxiter=300), scale * SIGNS[:, 0] * SIGNS[:, 4]
    for seed in range(3):
        assert train(qnn, X, y, optimizer=spsa, seed=seed, **options).loss < 0.1 * scale**2
    assert spsa.learning_rate is None


def test_gradient_descent_takes_batches():
    bits, _, y, _ = noisy_table(0)
    descent = optimizers.GradientDescent(maxiter=200, learning_rate=0.02)
    result = train(linear_model(), bits, y, optimizer=descent, batch_size=30, seed=0)
    assert result.loss < 1.05 * train(linear_model(), bits, y).loss


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_p_bfgs_leaves_two_pi_and_its_workers_do_not_report(tmp_path):
    def note_process(_weights, _loss):
        (tmp_path / str(os.getpid())).touch()

    bits, features, _, _ = noisy_table(0)
    options = {"optimizer": optimizers.P_BFGS(max_processes=1), "callback": note_process}
    result = train(linear_model(), bits, 50 * features[:, 1], seed=0, **options)
    np.testing.assert_allclose(result.weights, [0, 50, 0, 0, 0], atol=1e-3)
    assert [path.name for path in tmp_path.iterdir()] == [str(os.getpid())]


@pytest.mark.parametrize("batch_size", [None, 8])
def test_a_few_noisy_steps_do_not_spoil_trained_weights(qnn, batch_size):
    start, exact = train(qnn, X, Y, seed=0).weights, qnn.objective(X, Y).value
    visited = []
    options = {"initial_weights": start, "batch_size": batch_size, "max_iter": 5, "seed": 0}
    result = train(
        qnn.on(None, precision=0.02), X, Y, callback=lambda w, _: visited.append(w), **options
    )
    assert exact(result.weights) < 1e-3
    assert max(map(exact, visited)) < 0.1 * Y.var()


@pytest.mark.parametrize("rate", [2.0, 1e30])
def test_batches_that_diverge_do_not_replace_better_weights(rate):
    bits, _, y, _ = noisy_table(0)
    descent = optimizers.GradientDescent(maxiter=50, learning_rate=rate)
    options = {"initial_weights": np.zeros(5), "batch_size": 10, "seed": 0, "diagnose": False}
    run = functools.partial(train, linear_model(), bits, y, **options)
    objective = linear_model().objective(bits, y).value
    if rate < 10:
        assert run(optimizer=descent).loss <= run(max_iter=0).loss
        return
    with np.errstate(all="ignore"), pytest.raises(FloatingPointError) as caught:
        run(optimizer=descent)
    assert objective(caught.value.result.weights) == pytest.approx(run(max_iter=0).loss)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_one_callback_and_history_for_every_optimizer(name):
    bits, _, y, _ = noisy_table(0)
    qnn, seen = linear_model(), []
    objective = qnn.objective(bits, y)
    result = train(
        qnn, bits, y, optimizer=OPTIMIZERS[name](), seed=0, callback=lambda *step: seen.append(step)
    )
    assert tuple(loss for _, loss in seen) == result.history
    np.testing.assert_allclose([objective.value(weights) for weights, _ in seen], result.history)
    assert result.loss == min(result.history) == pytest.approx(objective.value(result.weights))
    assert result.loss < 1.1 * train(qnn, bits, y).loss < result.history[0]


@pytest.mark.parametrize("name", ["lbfgs", "adam", "SPSA", "SLSQP"])
def test_max_iter_and_the_callback_stop_any_optimizer(qnn, name):
    run = functools.partial(train, qnn, X, Y, optimizer=OPTIMIZERS[name](), seed=0)
    limited = run(max_iter=4)
    assert (len(limited.history), limited.stop_reason) == (5, "max_iter")
    allowed = iter(range(2))
    stopped = run(callback=lambda weights, loss: next(allowed), restarts=3)
    assert (len(stopped.history), stopped.stop_reason) == (3, "callback")


@pytest.mark.parametrize("name", ["SPSA", "COBYLA", "bare function"])
def test_gradient_free_optimizers_pay_for_no_gradient(monkeypatch, name):
    monkeypatch.setattr(Objective, "__call__", lambda *_: pytest.fail("a gradient was computed"))
    bits, _, y, _ = noisy_table(0)
    result = train(linear_model(), bits, y, optimizer=OPTIMIZERS[name](), seed=0)
    assert result.loss < result.history[0]


@pytest.mark.parametrize(
    "options",
    [{}, {"batch_size": 16}, {"validation": 0.25}, {"optimizer": optimizers.SPSA(maxiter=9)}],
)
def test_a_seed_fixes_the_run_and_no_global_generator_moves(qnn, options):
    def states():
        generator = algorithm_globals.random.bit_generator
        return pickle.dumps([generator.state, np.random.get_state(), random.getstate()])  # noqa: NPY002

    run = functools.partial(train, qnn, X, Y, max_iter=60, restarts=2, **options)
    before = states()
    unseeded = run()
    assert states() == before
    algorithm_globals.random.random()
    assert run(seed=unseeded.seed).history == unseeded.history
    assert run(seed=unseeded.seed + 1).history != unseeded.history


def test_a_seed_fixes_shot_noise_and_adam_is_then_the_default():
    qnn, bits, y = with_shots()
    first, again = train(qnn, bits, y, seed=1), train(qnn, bits, y, seed=1, optimizer="adam")
    assert first.history == again.history
    assert qnn.on(None).objective(bits, y).value(first.weights) < 1e-3


def test_an_unseeded_run_resumes_from_its_journal(tmp_path):
    qnn, bits, y = with_shots()

    def run(stop_after):
        allowed = iter(range(stop_after))
        with runtime_batch(AerSimulator(), journal=tmp_path / "run.jsonl") as device:
            options = {"batch_size": 2, "max_iter": 3, "callback": lambda *_: next(allowed)}
            return train(qnn.on(device), bits, y, **options), device.usage.jobs

    (cut, _), (finished, new_jobs), (replayed, no_jobs) = run(1), run(9), run(9)
    assert finished.history[:2] == cut.history
    assert replayed.history == finished.history
    assert (new_jobs, no_jobs) == (3, 0)  # one more gradient, the last batch, and all rows


def test_an_exact_estimator_follows_the_engine():
    qnn, bits, y = with_shots()
    run = functools.partial(train, X=bits, y=y, seed=0, max_iter=3)
    on_engine, on_qiskit = run(qnn.on(None)), run(qnn.on(StatevectorEstimator()))
    np.testing.assert_allclose(on_qiskit.history, on_engine.history, atol=1e-9)


def test_restarts_keep_the_best_and_begin_with_the_given_weights(qnn):
    start = qnn.initial_weights(5)
    run = functools.partial(train, qnn, X, Y, initial_weights=start, max_iter=3, seed=0)
    result = run(restarts=6)
    assert len(set(result.restart_losses)) == 6
    assert result.loss == min(result.restart_losses)
    assert result.restart_losses[0] == run().loss


def test_validation_stops_overfitting_and_returns_its_best_weights():
    rng = np.random.default_rng(0)
    qnn = LinearQNN(QRACEmbedding(9), default_ansatz(3, reps=4))
    bits = rng.integers(0, 2, (240, 9))
    y = bits[:, 0] + 0.5 * rng.normal(size=240)
    held = bits[40:], y[40:]
    run = functools.partial(train, qnn, bits[:40], y[:40], seed=0, diagnose=False)
    result = run(validation=held, patience=7)
    checks = result.validation_history
    assert (result.stop_reason, len(checks) - 1 - np.argmin(checks)) == ("validation", 7)
    score = qnn.objective(*held).value
    assert score(result.weights) == pytest.approx(min(checks))
    assert min(checks) < 0.8 * score(run().weights)


def test_validation_waits_for_an_optimizer_without_gradients_but_not_for_others(qnn):
    run = functools.partial(train, qnn, X, Y, patience=3, seed=0, diagnose=False)
    assert run(optimizer=optimizers.COBYLA(200), validation=0.25).loss < 0.1 * Y.var()
    checks = run(optimizer=optimizers.ADAM(lr=0.1), validation=(X, -Y)).validation_history
    assert len(checks) - 1 - np.argmin(checks) == 3


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ConnectionError])
@pytest.mark.parametrize("name", ["lbfgs", "adam", "SPSA"])
def test_an_interruption_keeps_the_best_weights_of_all_restarts(qnn, name, failure):
    losses = []

    def fail_in_second_restart(weights, loss):
        losses.append(loss)
        if len(losses) == 14:
            raise failure

    options = {"max_iter": 10, "restarts": 3, "callback": fail_in_second_restart}
    with pytest.raises(failure, match=r"result\.weights") as caught:
        train(qnn, X, Y, optimizer=OPTIMIZERS[name](), seed=0, **options)
    result = caught.value.result
    assert result.stop_reason == "interrupted"
    assert qnn.objective(X, Y).value(result.weights) == pytest.approx(min(losses))


def test_interrupted_parallel_restarts_keep_weights_though_none_has_finished(qnn, monkeypatch):
    run, under_way = Job.run, threading.Event()

    def interrupt_the_workers(job, restart):
        if restart:
            under_way.wait(30)
            raise KeyboardInterrupt
        return run(job, restart)

    def note_progress(_progress, loss):
        if loss < 0.1 * Y.var():
            under_way.set()

    monkeypatch.setattr(Job, "run", interrupt_the_workers)
    monkeypatch.setattr(LossBar, "advance", note_progress)
    with joblib.parallel_config(backend="threading"), pytest.raises(KeyboardInterrupt) as caught:
        train(qnn, X, Y, optimizer="adam", max_iter=10**7, restarts=3, n_jobs=2, seed=0)
    result = caught.value.result
    assert result.stop_reason == "interrupted"
    assert qnn.objective(X, Y).value(result.weights) == pytest.approx(result.loss)
    assert result.loss < 0.1 * Y.var()


def test_a_loss_that_is_not_finite_raises_and_keeps_the_best_weights(qnn):
    diverging = optimizers.GradientDescent(maxiter=500, learning_rate=1e6)
    with np.errstate(all="ignore"), pytest.raises(FloatingPointError, match="not finite") as caught:
        train(qnn, X, Y, optimizer=diverging, seed=0)
    assert caught.value.result.loss == caught.value.result.history[0] < 1
    with np.errstate(all="ignore"), pytest.raises(FloatingPointError, match="Rescale y"):
        train(qnn, X, 1e200 * Y, seed=0)


@pytest.mark.parametrize("loss", ["squared_error", "logistic"])
def test_a_poor_fit_names_the_terms_out_of_reach(qnn, loss):
    with pytest.warns(UnreachableTermsWarning, match=r"\(0, 1\)"):
        result = train(qnn, X, X[:, 0] ^ X[:, 1], loss=loss, seed=0)
    assert result.missing_terms == {(0, 1): pytest.approx(-0.5, abs=0.01)}
    noise = np.random.default_rng(1).integers(0, 2, 64)
    assert not train(qnn, X, noise, loss=loss, seed=0).missing_terms


def test_the_callback_cannot_spoil_the_run(qnn):
    spoiled = train(qnn, X, Y, seed=0, callback=lambda weights, loss: weights.fill(0))
    assert spoiled.history == train(qnn, X, Y, seed=0).history


def test_a_model_without_weights_and_a_constant_target(qnn):
    parity = LinearQNN(PhaseEmbedding(2), observables=SparsePauliOp("XX"))
    result = train(parity, cube(2), [1, -1, -1, 0], optimizer=optimizers.SPSA(), diagnose=False)
    assert (result.weights.shape, result.loss) == ((0,), pytest.approx(0.25))
    for constant in (0.0, 0.1):
        assert train(qnn, X, np.full(64, constant), seed=0).loss < 1e-10


def test_the_bar_shows_only_when_asked_on_a_short_run(qnn, capsys):
    train(qnn, X, Y, max_iter=5, seed=0)
    assert capsys.readouterr() == ("", "")
    train(qnn, X, Y, max_iter=5, seed=0, progress=True)
    assert "5/5" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "newton"}, "optimizer must be one of"),
        ({"optimizer": optimizers.SPSA}, "an instance such as"),
        ({"optimizer": lambda fun, x0: x0[:2]}, "optimizer's result must have shape"),
        ({"optimizer": "lbfgs", "batch_size": 4}, "needs every row"),
        ({"l2": -1}, "l2 must not be negative"),
        ({"l2": [1, 2]}, "l2 must have shape"),
        ({"tol": float("nan")}, "tol must be"),
        ({"restarts": 0}, "restarts must be at least 1"),
        ({"validation": 1.5}, "validation must be"),
        ({"validation": (X[:, :3], Y)}, "In validation, X must have shape"),
        ({"initial_weights": [0.0]}, "initial_weights must have shape"),
        ({"seed": 0.5}, "seed must be an integer"),
        ({"callback": 3}, "callback must be"),
    ],
)
def test_bad_options_are_named(qnn, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        train(qnn, X, Y, **options)
