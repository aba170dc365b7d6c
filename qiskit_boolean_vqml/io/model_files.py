"""Model files: one versioned JSON document, which holds data and no code."""

import json
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from qiskit.exceptions import QiskitError

from .._utils.checks import as_weights
from ..networks.base import QNN
from .atomic import replace_file
from .stored_qnns import load_qnn, store_qnn

FORMAT_NAME = "qiskit-boolean-vqml"
FORMAT_VERSION = 2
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
    else:
        from .stored_estimators import store_estimator

        content = store_estimator(model)
    header = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "written_by": version(FORMAT_NAME)}
    lines = (
        f'"{key}": {json.dumps(value, allow_nan=False)}'
        for key, value in (header | content).items()
    )
    replace_file(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file from :func:`save`, or from any earlier release. No code in it is run.

    Returns:
        The fitted estimator, or the pair ``(qnn, weights)``. It runs on the exact engine until
        ``on`` moves it.

    Raises:
        ValueError: If the file is no model file, is damaged, or needs a newer release.
    """
    stored = _read_document(Path(path))
    try:
        if stored["kind"] == "qnn":
            qnn = load_qnn(stored["qnn"])
            return qnn, as_weights(stored["weights"], qnn.num_weights)
        from .stored_estimators import load_estimator

        return load_estimator(stored)
    except _SIGNS_OF_DAMAGE as error:
        reason = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
        raise ValueError(
            f"{path} is a damaged model file: {reason.rstrip('.')}. Save the model again."
        ) from error


def _read_document(path: Path) -> dict[str, Any]:
    content = path.read_bytes()
    foreign = f"{path} is not a {FORMAT_NAME} model file. Pass one that save or fit has written."
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError) as error:
        if content.strip() and FORMAT_NAME.encode() not in content[:100]:
            raise ValueError(foreign) from None
        raise ValueError(
            f"{path} is a truncated or damaged model file ({error}). Copy or save it again."
        ) from None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT_NAME:
        raise ValueError(foreign)
    if stored.get("version") not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{path} has format version {stored.get('version')!r}, and this release reads up to "
            f"version {FORMAT_VERSION}. Upgrade {FORMAT_NAME} to read newer files."
        )
    return stored
