"""The containers that a table comes in."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from ..._utils.arrays import Bits


def as_table(encoder: BaseEstimator, X: Any, reset: bool, keeps_types: bool = True) -> Any:
    """Return a dense or CSC matrix, or a DataFrame if the columns have types of their own."""
    table = X
    if np.ma.isMaskedArray(X):  # scikit-learn would read what lies under the mask
        table = np.array(X.tolist(), dtype=object)
    elif keeps_types and nw.dependencies.is_into_dataframe(X) and not isinstance(X, pd.DataFrame):
        table = pd.DataFrame(dict(enumerate(map(_from_narwhals, nw.from_native(X).iter_columns()))))
    if isinstance(table, pd.DataFrame) and table.shape[1] and len(table) >= reset:
        dtype, *others = set(table.dtypes)
        if not others and isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            table = table.to_numpy()
    else:
        checks = {"ensure_all_finite": False, "ensure_min_samples": int(reset)}
        table = check_array(table, "csc", dtype=None, estimator=encoder, input_name="X", **checks)
        if isinstance(X, list | tuple) and table.dtype.kind == "U":  # numbers were made text
            table = np.array(X, dtype=object)
    validate_data(
        encoder, X if hasattr(X, "columns") else table, reset=reset, skip_check_array=True
    )
    return table


def _from_narwhals(column: Any) -> Any:
    if column.dtype == nw.Enum:
        return pd.Categorical(column.to_numpy(), column.dtype.categories, ordered=True)
    if column.dtype == nw.Categorical:
        return pd.Categorical(column.to_numpy())
    if column.dtype == nw.Date or (column.dtype.is_integer() and column.null_count()):
        return pd.Series(column.to_list(), dtype=object)  # NumPy would add a time, or round
    return column.to_numpy()


def get_column(table: Any, index: int) -> Any:
    """Return one column of what :func:`as_table` returns, as an array or a Series."""
    if isinstance(table, pd.DataFrame):
        return table.iloc[:, index]
    column = table[:, [index]].toarray()[:, 0] if sparse.issparse(table) else table[:, index]
    return column.astype(np.float64) if column.dtype == np.float16 else column


def as_bits_or_none(table: Any) -> Bits | None:
    """Return a matrix that holds only 0 and 1 as ``uint8``, without a look at each column."""
    if sparse.issparse(table):
        is_bits = as_bits_or_none(table.data) is not None
        return as_bits_or_none(table.astype(np.uint8).toarray()) if is_bits else None
    if not isinstance(table, np.ndarray) or table.dtype.kind not in "biuf":
        return None
    if table.dtype.kind == "b":
        return table.view(np.uint8)
    if not (table.min(initial=0) >= 0 and table.max(initial=0) <= 1):
        return None
    bits = table.astype(np.uint8, copy=False)
    return None if table.dtype.kind == "f" and (bits != table).any() else bits
