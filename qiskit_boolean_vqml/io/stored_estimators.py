"""Fitted scikit-learn estimators as data."""

import warnings
from dataclasses import asdict
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._utils.checks import as_reals, as_weights
from ..estimators.classifier import BooleanClassifier
from ..estimators.encoding.encoder import BitEncoder
from ..estimators.regressor import BooleanRegressor
from ..learning.link import Link
from ..networks.base import QNN
from .stored_qnns import load_qnn, store_qnn
from .stored_values import load_code, load_value, store_code, store_value

CLASSES: dict[str, Any] = {
    "classifier": BooleanClassifier,
    "regressor": BooleanRegressor,
    "encoder": BitEncoder,
}
# These describe the fit and change no prediction, so a file need not have them.
_RECORDS = ("embedding_", "solver_", "history_", "n_iter_", "validation_error_")


def store_estimator(model: Any) -> dict[str, Any]:
    """Return a fitted classifier, regressor or encoder as JSON."""
    kind = next((name for name, cls in CLASSES.items() if isinstance(model, cls)), None)
    if kind is None:
        raise TypeError(
            "model must be a BooleanClassifier, a BooleanRegressor, a BitEncoder or a QNN, got "
            f"{type(model).__name__}."
        )
    check_is_fitted(model)
    stored = {"kind": kind, "options": _store_options(model)}
    if kind == "encoder":
        names = model.feature_names_in_.tolist() if hasattr(model, "feature_names_in_") else None
        return {**stored, "names": names, "columns": list(map(store_code, model.codes_))}
    return {
        **stored,
        "records": {
            name: store_value(getattr(model, name)) for name in _RECORDS if name in vars(model)
        },
        "classes": store_value(getattr(model, "classes_", None)),
        "scale": model.output_scale_.tolist(),
        "offset": model.output_offset_.tolist(),
        "link": model.link_ and asdict(model.link_),
        "encoder": store_estimator(model.encoder_),
        "qnn": store_qnn(model.qnn_),
        "weights": model.weights_.tolist(),
    }


def load_estimator(stored: dict[str, Any]) -> Any:
    """Return the estimator that :func:`store_estimator` wrote."""
    model = _with_options(CLASSES[stored["kind"]], stored["options"])
    if stored["kind"] == "encoder":
        model.codes_ = tuple(map(load_code, stored["columns"]))
        model.n_features_in_ = len(model.column_bits_)
        if stored["names"] is not None:
            pairs = zip(stored["names"], model.column_bits_, strict=True)
            model.feature_names_in_ = np.array([str(name) for name, _ in pairs], dtype=object)
        return model

    model.encoder_ = load_estimator({**stored["encoder"], "kind": "encoder"})
    model.encoder_.set_output(transform="default")
    model.qnn_ = load_qnn(stored["qnn"])
    model.weights_ = as_weights(stored["weights"], model.qnn_.num_weights)
    outputs = model.qnn_.num_outputs
    model.output_scale_ = as_reals(stored["scale"], "scale").reshape(outputs)
    model.output_offset_ = as_reals(stored["offset"], "offset").reshape(outputs)
    model.link_ = Link(**stored["link"]) if stored.get("link") else None
    for name in ("n_features_in_", "feature_names_in_"):
        if hasattr(model.encoder_, name):
            setattr(model, name, getattr(model.encoder_, name))
    for name in set(_RECORDS).intersection(stored["records"]):
        setattr(model, name, load_value(stored["records"][name]))

    num_bits = sum(code.num_bits for code in model.encoder_.codes_)
    if max(1, num_bits) != model.qnn_.num_inputs:
        raise ValueError(f"its columns give {num_bits} bits for {model.qnn_.num_inputs} inputs")
    if stored["kind"] == "classifier":
        model.classes_ = load_value(stored["classes"])
        (count,) = model.classes_.shape
        if not count or outputs != (count if count > 2 else 1):
            raise ValueError(f"it has {count} classes for {outputs} outputs")
    return model


def _store_options(model: Any) -> dict[str, Any]:
    options = {}
    for name, value in model.get_params(deep=False).items():
        if isinstance(value, QNN):
            options[name] = {"qnn": store_qnn(value)}
        elif isinstance(value, BitEncoder):
            options[name] = {"encoder": _store_options(value)}
        elif name != "estimator":  # a file holds no connection to a device
            try:
                options[name] = store_value(value)
            except TypeError as error:
                warnings.warn(
                    f"The option {name} is not saved, as {error}. The loaded model predicts the "
                    "same, but would refit with that option's default.",
                    stacklevel=4,
                )
    return options


def _with_options(cls: Any, stored: dict[str, Any]) -> Any:
    """Options that a release has added keep their defaults; those it has dropped are skipped."""
    options = {}
    for name in cls().get_params(deep=False).keys() & stored.keys() - {"estimator"}:
        match stored[name]:
            case {"qnn": qnn}:
                options[name] = load_qnn(qnn)
            case {"encoder": encoder}:
                options[name] = _with_options(BitEncoder, encoder)
            case value:
                options[name] = load_value(value)
    return cls(**options)
