"""Labels and options as data."""

from typing import Any

import numpy as np

_LABEL_KINDS = "biufUOMm"


def store_value(value: Any) -> Any:
    """Return a plain value or a container of them as JSON that keeps its types."""
    if isinstance(value, np.bool_ | np.integer | np.floating):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return list(map(store_value, value))
    if isinstance(value, tuple | range):
        return {"tuple": list(map(store_value, value))}
    if isinstance(value, dict):
        return {"dict": [list(map(store_value, item)) for item in value.items()]}
    if hasattr(value, "__array__") and (array := np.asarray(value)).dtype.kind in _LABEL_KINDS:
        items = array.view(np.int64) if array.dtype.kind in "Mm" else array
        return {"array": store_value(items.tolist()), "dtype": array.dtype.str}
    raise TypeError(f"a {type(value).__name__} cannot be stored in a model file")


def load_value(stored: Any) -> Any:
    """Return the value that :func:`store_value` wrote."""
    match stored:
        case list():
            return list(map(load_value, stored))
        case {"float": str(text)}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(map(load_value, items))
        case {"dict": list(items)}:
            return dict(map(load_value, items))
        case {"array": items, "dtype": str(name)} if np.dtype(name).kind in _LABEL_KINDS:
            # Text takes the width that it needs, whatever width the file claims.
            return np.array(load_value(items), dtype=str if np.dtype(name).kind == "U" else name)
        case dict():
            raise ValueError(f"{stored!r:.80} is no known kind of value")
    return stored
