"""The device that ``--backend`` names, and the score to expect on it."""

import re
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np
from qiskit.exceptions import QiskitError
from qiskit.providers import BackendV2
from sklearn.metrics import r2_score

from ..runtime.cost import Cost, describe
from .console import suggestion

_DRAWS = 100


def check_needs_backend(arguments: Namespace, *options: str) -> None:
    """Refuse options that mean nothing without a device."""
    for option in options:
        if getattr(arguments, option) is not None and not arguments.backend:
            raise ValueError(f"--{option} needs --backend NAME; without it the result is exact.")


def fake_backend(name: str) -> BackendV2 | None:
    """Return the fake device of this name, or None if the name is that of a real one."""
    devices = _fakes()
    if (known := _fake_name(name)) in devices:
        return devices[known]()
    if name.lower().startswith("fake") or ("_" not in name and suggestion(known, devices)):
        raise ValueError(
            f"--backend {name!r} is no fake device.{suggestion(known, devices)} They are "
            f"{', '.join(sorted(devices))}. A real device has a name such as ibm_fez."
        )
    return None


def real_backend(name: str) -> BackendV2:
    """Return a backend of the user's saved IBM account."""
    import qiskit_ibm_runtime

    try:
        return qiskit_ibm_runtime.QiskitRuntimeService().backend(name)
    except QiskitError as error:
        raise ValueError(
            f"--backend {name!r} is no fake device, and your saved IBM account does not give it: "
            f"{error.message.rstrip('.')}. QiskitRuntimeService.save_account saves an account."
        ) from None


def within(
    model: Any, device: Any, X: Any, seconds: float | None, shots: int | None = None
) -> tuple[Any, Cost]:
    """Return the model on a device, and its cost: what the answer needs, up to ``seconds``."""
    # Runtime rounds 1 / precision**2 up.
    placed = model.on(device, precision=shots and (shots - 0.5) ** -0.5)
    if (cost := placed.plan(X)).jobs and seconds is not None and not shots:
        shared_out = model.on(device, seconds=seconds)  # a journal may answer it, even if larger
        if (other := shared_out.plan(X)).seconds < cost.seconds:
            placed, cost = shared_out, other
    if seconds is not None and cost.seconds > seconds:
        raise ValueError(
            f"--shots {shots} needs {describe(cost)}, which passes --seconds {seconds:g}. Raise "
            "that, or leave --shots out."
        )
    return placed, cost


def expected_score(model: Any, X: Any, y: np.ndarray, weights: Any, seed: int) -> float:
    """Return the mean score of a model on a twin, with the shot noise that the twin predicts."""
    is_classifier = hasattr(model, "classes_")
    means, errors = (model.decision_function if is_classifier else model.predict)(X, True)
    draws = np.random.default_rng(seed).normal(means, errors, (_DRAWS, *means.shape))
    if not is_classifier:
        return float(np.mean([r2_score(y, draw, sample_weight=weights) for draw in draws]))
    labels = model.classes_[draws.argmax(axis=2) if draws.ndim > 2 else 1 * (draws > 0)]
    return float(np.average((labels == y).mean(axis=0), weights=weights))


def _fake_name(name: str) -> str:
    return "fake_" + re.sub(r"^fake_?|v2$", "", name.lower())


def _fakes() -> dict[str, Callable[[], BackendV2]]:
    from qiskit_ibm_runtime import fake_provider

    return {
        device.backend_name: device
        for device in vars(fake_provider).values()
        if isinstance(getattr(device, "backend_name", None), str)
    }
