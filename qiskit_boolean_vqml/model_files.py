"""Saves and loads QNNs and fitted estimators."""

import os
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from qiskit.exceptions import QiskitError

from ._utils.checks import as_weights
from .io.documents import read_document, write_document
from .io.stored_qnns import load_qnn, store_qnn
from .networks.base import QNN

_SIGNS_OF_DAMAGE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    QiskitError,
    RuntimeError,
    TypeError,
    ValueError,
)


def save(model: Any, path: str | os.PathLike[str], weights: ArrayLike | None = None) -> None:
    """Write a model to a JSON file. If that fails, a file already there is left as it was.

    Args:
        model: A fitted ``BooleanClassifier``, ``BooleanRegressor`` or ``BitEncoder``, or a QNN.
            The estimator or backend that it runs on is not saved.
        path: The file to write.
        weights: A QNN's weights.

    Example:
        >>> import tempfile
        >>> from qiskit_boolean_vqml import LinearQNN, PhaseEmbedding
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save(LinearQNN(PhaseEmbedding(1)), f"{folder}/qnn.json", [0.5, 2.0])
        ...     qnn, weights = load(f"{folder}/qnn.json")
        >>> qnn.num_qubits, weights.tolist()
        (1, [0.5, 2.0])
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"path must be a file name, got {path!r:.60}. Call save(model, path, weights)."
        )
    if isinstance(model, QNN):
        values = as_weights(weights, model.num_weights).tolist()
        content = {"kind": "qnn", "qnn": store_qnn(model), "weights": values}
    elif weights is not None:
        raise TypeError(f"weights go with a QNN only; a {type(model).__name__} is saved without.")
    elif isinstance(model, tuple(_estimator_classes().values())):
        from .estimators.stored import store_estimator

        content = store_estimator(model)
    else:
        raise TypeError(
            "model must be a BooleanClassifier, a BooleanRegressor, a BitEncoder or a QNN, got "
            f"{type(model).__name__}."
        )
    write_document(path, content)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file from :func:`save`, or from any earlier release. No code in it is run.

    Args:
        path: The file.

    Returns:
        The fitted estimator, or the pair ``(qnn, weights)``. It runs on the exact engine until
        ``on`` moves it.

    Raises:
        ValueError: If the file is no model file, is damaged, or needs a newer release.
    """
    stored = read_document(Path(path))
    try:
        if stored["kind"] == "qnn":
            qnn = load_qnn(stored["qnn"])
            return qnn, as_weights(stored["weights"], qnn.num_weights)
        from .estimators.stored import load_estimator, upgraded_from_format_1

        if stored["version"] == 1:
            stored = upgraded_from_format_1(stored)
        return load_estimator(stored, _estimator_classes()[stored["kind"]])
    except _SIGNS_OF_DAMAGE as error:
        reason = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
        raise ValueError(
            f"{path} is a damaged model file: {reason.rstrip('.')}. Save the model again."
        ) from error


def _estimator_classes() -> dict[str, type]:
    """Import them only now, as scikit-learn is slow to load and a QNN does not need it."""
    from .estimators.classifier import BooleanClassifier
    from .estimators.encoding.encoder import BitEncoder
    from .estimators.regressor import BooleanRegressor

    return {"classifier": BooleanClassifier, "regressor": BooleanRegressor, "encoder": BitEncoder}
