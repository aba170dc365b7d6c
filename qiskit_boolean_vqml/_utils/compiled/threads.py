"""One thread pool for every kernel, safe to use from several threads and after a fork."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import joblib

from ..progress import current_bar

LONG_TASK_SECONDS = 0.1
_WAKING_SECONDS = 0.2
_LIMIT_VARIABLES = ("BOOLEAN_VQML_NUM_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS")
_busy = threading.Lock()


def num_threads() -> int:
    """Return how many threads a call may use; joblib and Dask workers set these variables."""
    for variable in _LIMIT_VARIABLES:
        if os.environ.get(variable, "").isdecimal():
            return min(max(1, int(os.environ[variable])), _num_cores())
    return _num_cores()


def map_tasks(
    task: Callable[[int], object], count: int, max_threads: int = 1024, seconds: float = 0.0
) -> None:
    """Run ``task(0)`` to ``task(count - 1)``, on all cores if no other call is using them.

    ``seconds`` is the time that all are expected to take on one core, for the progress bar.
    """
    threads = min(count, max_threads, num_threads()) if count > 1 else 1
    remaining, bar = iter(range(count)), current_bar.get() if seconds else None

    def work() -> None:
        try:
            for index in remaining:
                task(index)
                if bar is not None:
                    bar.update(min(seconds / count, bar.total - bar.n))
        finally:
            for _ in remaining:  # after an error or Ctrl-C the other threads must stop too
                pass

    # A kernel cannot be interrupted, so with long ones the caller only waits, and can leave.
    waits = seconds > count * LONG_TASK_SECONDS
    if (threads == 1 and not waits) or not _busy.acquire(blocking=False):
        work()
        return
    try:
        futures = [_pool().submit(work) for _ in range(threads if waits else threads - 1)]
        if not waits:
            work()
        while waits and wait(futures, _WAKING_SECONDS).not_done:
            if bar is not None:
                bar.update(0)
        for future in futures:
            if not future.cancel():
                future.result()
    finally:
        for _ in remaining:
            pass
        _busy.release()


@cache
def _num_cores() -> int:
    return int(joblib.cpu_count())


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_num_cores(), thread_name_prefix="boolean-vqml")


def _forget_parent_threads() -> None:
    global _busy
    _busy = threading.Lock()
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent_threads)
