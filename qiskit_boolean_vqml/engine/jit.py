"""The one way this package compiles a function with numba."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# No "nnan" or "ninf": a loss that overflows must still come out non-finite.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"contract", "reassoc", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
# numba notices a change only in a kernel's own file, so the code that kernels call across files
# goes into the name under which they are cached.
_CALLED_BY_KERNELS = ("amplitudes", "lanes", "losses", "machine", "operations")
_DIGEST = hashlib.sha256(
    b"".join(Path(__file__).with_stem(name).read_bytes() for name in _CALLED_BY_KERNELS)
).hexdigest()[:8]


def kernel(function: Function) -> Function:
    """Compile a serial function that releases the GIL, cached on disk where that is possible."""
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # numba found no folder that it can write to
        return cast(Function, numba.njit(**_OPTIONS)(function))


def routine(function: Function) -> Function:
    """Compile a function that only kernels call and that allocates no array.

    Without a Python wrapper and reference counts it compiles faster and costs less to call.
    """
    return cast(Function, numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function))
