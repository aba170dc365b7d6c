"""The one way this package compiles a function with numba."""

import hashlib
from collections.abc import Callable
from functools import cache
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
_machine_code: dict[tuple[Any, int], Callable[..., Any]] = {}


@cache
def _digest(folder: Path) -> str:
    """Hash the sources that a kernel may call: those beside it and those beside this file."""
    sources = sorted({*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]


def kernel(function: Function) -> Function:
    """Compile a serial function that releases the GIL, cached on disk where that is possible."""
    # numba notices a change only in the kernel's own file, and would run stale callees.
    function.__qualname__ += f"_{_digest(Path(function.__code__.co_filename).parent)}"
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # numba found no folder that it can write to
        return cast(Function, numba.njit(**_OPTIONS)(function))


def call_directly(function: Any, arguments: tuple[Any, ...]) -> Any:
    """Call a kernel whose argument types vary only in the first, its lanes, without finding them.

    That would be a third of a small step. Nothing is checked, so every array passed must be
    C-ordered and of its dtype.
    """
    key = function, len(arguments[0])
    if (code := _machine_code.get(key)) is None:
        signature = tuple(map(numba.typeof, arguments))
        code = _machine_code[key] = function.compile(signature)
    return code(*arguments)


def routine(function: Function) -> Function:
    """Compile a function that only kernels call and that allocates no array.

    Without a Python wrapper and reference counts it compiles faster and costs less to call.
    """
    return cast(Function, numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function))
