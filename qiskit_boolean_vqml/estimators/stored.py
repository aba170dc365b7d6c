"""Fitted scikit-learn estimators as data."""

import warnings
from dataclasses import asdict
from typing import Any

import numpy as np
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from .._utils.checks import as_choice, as_reals, as_weights
from ..io.stored_qnns import load_qnn, store_qnn
from ..io.stored_values import load_value, store_value
from ..learning.link import Link
from ..library import as_embedding
from ..networks.base import QNN
from .encoding.column_code import ColumnCode
from .encoding.encoder import BitEncoder
from .encoding.scales import SCALE_KINDS, Scale
from .encoding.scaling import Scaling

# These describe the fit and change no exact prediction, so a file need not have them.
_RECORDS = (
    "embedding_",
    "solver_",
    "history_",
    "n_iter_",
    "validation_error_",
    "_stabilities",
    "_target_scale",
)
_LIVE_OPTIONS = {"estimator", "pass_manager", "precision", "shots", "seconds"}


def store_estimator(model: Any) -> dict[str, Any]:
    """Return a fitted classifier, regressor or encoder as JSON."""
    is_encoder = isinstance(model, BitEncoder)
    kind = "encoder" if is_encoder else get_tags(model).estimator_type
    check_is_fitted(model)
    stored = {"kind": kind, "options": _store_options(model)}
    if is_encoder:
        names = model.feature_names_in_.tolist() if hasattr(model, "feature_names_in_") else None
        return {**stored, "names": names, "columns": list(map(_store_code, model.codes_))}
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


def load_estimator(stored: dict[str, Any], cls: type) -> Any:
    """Return the estimator of this class that :func:`store_estimator` wrote."""
    model = _with_options(cls, stored["options"])
    if cls is BitEncoder:
        model.codes_ = tuple(map(_load_code, stored["columns"]))
        model.n_features_in_ = len(model.column_bits_)
        if stored["names"] is not None:
            pairs = zip(stored["names"], model.column_bits_, strict=True)
            model.feature_names_in_ = np.array([str(name) for name, _ in pairs], dtype=object)
        return model

    model.encoder_ = load_estimator(stored["encoder"], BitEncoder)
    model.encoder_.set_output(transform="default")
    model.qnn_ = load_qnn(stored["qnn"])
    model.weights_ = as_weights(stored["weights"], model.qnn_.num_weights)
    outputs = model.qnn_.num_outputs
    model.output_scale_ = as_reals(stored["scale"], "scale").reshape(outputs)
    model.output_offset_ = as_reals(stored["offset"], "offset").reshape(outputs)
    model.link_ = Link(**stored["link"]) if stored["link"] else None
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


def upgraded_from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Add what format 2 has more. Format 1 cut plain numbers only, and had no links."""
    if "encoder" in stored:
        return {**stored, "link": None, "encoder": upgraded_from_format_1(stored["encoder"])}
    added: dict[str, Any] = {
        "spellings": [],
        "position": None,
        "keeps_types": False,
        "is_binary": False,
    }
    columns = [
        {**code, **added, "scale": ["number", None] if code["thresholds"] else None}
        for code in stored["columns"]
    ]
    return {**stored, "columns": columns}


def _store_options(model: Any) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, value in model.get_params(deep=False).items():
        if isinstance(value, QNN):
            options[name] = {"qnn": store_qnn(value)}
        elif isinstance(value, BitEncoder):
            options[name] = {"encoder": _store_options(value)}
        elif name == "embedding" and not isinstance(value, str):
            options[name] = as_embedding(value).name
        elif name not in _LIVE_OPTIONS:  # a file holds no connection to a device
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
    for name in cls().get_params(deep=False).keys() & stored.keys() - _LIVE_OPTIONS:
        match stored[name]:
            case {"qnn": qnn}:
                options[name] = load_qnn(qnn)
            case {"encoder": encoder}:
                options[name] = _with_options(BitEncoder, encoder)
            case value:
                options[name] = load_value(value)
    return cls(**options)


def _store_code(code: ColumnCode) -> dict[str, Any]:
    """Return one column's code as JSON."""
    return {
        "thresholds": list(code.thresholds),
        "categories": store_value(list(code.categories)),
        "pooled": bool(code.pooled),
        "has_reference": bool(code.has_reference),
        "shares": list(code.frequencies),
        "case_sensitive": code.case_sensitive,
        "scale": code.scale and _store_scale(code.scale),
        "spellings": list(code.spellings),
        "position": code.position,
        "keeps_types": code.keeps_types,
        "is_binary": code.is_binary,
        "scaling": code.scaling
        and {**vars(code.scaling), "scale": _store_scale(code.scaling.scale)},
    }


def _store_scale(scale: Scale) -> list[Any]:
    return [scale.kind, store_value(scale.reference)]


def _load_scale(stored: list[Any]) -> Scale:
    return Scale(as_choice(stored[0], "scale", SCALE_KINDS), load_value(stored[1]))


def _load_scaling(stored: dict[str, Any]) -> Scaling:
    numbers = [*stored["source"], *stored["target"], stored["median"]]
    least, greatest, low, high, median = as_reals(numbers, "scaling").tolist()
    if least > greatest:
        raise ValueError(f"a real column runs from {least} down to {greatest}")
    return Scaling(_load_scale(stored["scale"]), (least, greatest), (low, high), median)


def _load_code(stored: dict[str, Any]) -> ColumnCode:
    """Return the code that `_store_code` wrote."""
    scale = stored["scale"]
    code = ColumnCode(
        thresholds=tuple(as_reals(stored["thresholds"], "thresholds").tolist()),
        categories=tuple(
            category if isinstance(category, str | None) else float(category)
            for category in load_value(stored["categories"])
        ),
        pooled=bool(stored["pooled"]),
        has_reference=bool(stored["has_reference"]),
        frequencies=tuple(as_reals(stored["shares"], "shares").tolist()),
        case_sensitive=bool(stored["case_sensitive"]),
        scale=_load_scale(scale) if scale else None,
        spellings=tuple(map(str, stored["spellings"])),
        position=stored["position"],
        keeps_types=bool(stored["keeps_types"]),
        is_binary=bool(stored["is_binary"]),
        scaling=_load_scaling(stored["scaling"]) if stored.get("scaling") else None,
    )
    if len(code.frequencies) != code.num_levels or not code.num_levels:
        raise ValueError(
            f"a column has {code.num_levels} levels and {len(code.frequencies)} shares"
        )
    if list(code.thresholds) != sorted(code.thresholds):
        raise ValueError(f"the thresholds {code.thresholds!r:.80} do not increase")
    return code
