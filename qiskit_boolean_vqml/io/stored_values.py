"""Labels, options and encoders as data."""

from typing import Any

import numpy as np

from .._utils.checks import as_choice, as_reals
from ..estimators.encoding.column_code import ColumnCode
from ..estimators.encoding.scales import SCALE_KINDS, Scale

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


def store_code(code: ColumnCode) -> dict[str, Any]:
    """Return one column's code as JSON."""
    return {
        "thresholds": list(code.thresholds),
        "categories": store_value(list(code.categories)),
        "pooled": bool(code.pooled),
        "has_reference": bool(code.has_reference),
        "shares": list(code.shares),
        "case_sensitive": code.case_sensitive,
        "scale": code.scale and [code.scale.kind, store_value(code.scale.reference)],
        "spellings": list(code.spellings),
        "position": code.position,
        "keeps_types": code.keeps_types,
    }


def load_code(stored: dict[str, Any]) -> ColumnCode:
    """Return the code that :func:`store_code` wrote."""
    # Format 1 has no scales but plain numbers, no spellings and no positions.
    scale = stored.get("scale", ["number", None] if stored["thresholds"] else None)
    code = ColumnCode(
        thresholds=tuple(as_reals(stored["thresholds"], "thresholds").tolist()),
        categories=tuple(
            category if isinstance(category, str | None) else float(category)
            for category in load_value(stored["categories"])
        ),
        pooled=bool(stored["pooled"]),
        has_reference=bool(stored["has_reference"]),
        shares=tuple(as_reals(stored["shares"], "shares").tolist()),
        case_sensitive=bool(stored["case_sensitive"]),
        scale=Scale(as_choice(scale[0], "scale", SCALE_KINDS), load_value(scale[1]))
        if scale
        else None,
        spellings=tuple(map(str, stored.get("spellings", ()))),
        position=stored.get("position"),
        keeps_types=bool(stored.get("keeps_types")),
    )
    if len(code.shares) != code.num_levels or not code.num_levels:
        raise ValueError(f"a column has {code.num_levels} levels and {len(code.shares)} shares")
    if list(code.thresholds) != sorted(code.thresholds):
        raise ValueError(f"the thresholds {code.thresholds!r:.80} do not increase")
    return code
