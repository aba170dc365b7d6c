"""The limits of size that the whole package shares."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

# The widest truth table that is built as a step towards something else.
MAX_TABLE_BITS = 24

_LIMIT_VARIABLE = "BOOLEAN_VQML_MEMORY_GIB"
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def memory_limit() -> float:
    """Return how many bytes one call may use: half of what the process can have."""
    if (given := os.environ.get(_LIMIT_VARIABLE)) is not None:
        with suppress(ValueError):
            if float(given) > 0:
                return float(given) * 2**30
        raise ValueError(
            f"{_LIMIT_VARIABLE} must be a positive number of GiB, such as 8, got {given!r}."
        )
    limits = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no container, or "max"
            limits.append(int(Path(file).read_text()))
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0) / 2


def memory_error(needed: float, subject: str, remedy: str) -> ValueError:
    """Return the error for a job that needs more than `memory_limit`."""
    return ValueError(
        f"{subject} needs about {format_bytes(needed)} of memory, and the limit here is "
        f"{format_bytes(memory_limit())} ({_LIMIT_VARIABLE} changes it). {remedy}"
    )


def check_memory(needed: float, subject: str, remedy: str) -> None:
    """Refuse a job that needs more than `memory_limit`."""
    if needed > memory_limit():
        raise memory_error(needed, subject, remedy)


def format_bytes(count: float) -> str:
    """Write a size for an error message."""
    for unit in ("bytes", "KiB", "MiB", "GiB", "TiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.3g} PiB"
