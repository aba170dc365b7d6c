"""One progress bar for a long job, however many pieces of work it is made of."""

import sys
from contextvars import ContextVar
from typing import Any

_LONG_SECONDS = 15.0
_LOG_INTERVAL = 10.0
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| [{elapsed}<{remaining}]"

current_bar: ContextVar[Any] = ContextVar("current_bar", default=None)


class Progress:
    """Shows a bar on standard error, if a job is long and is no part of one that has a bar.

    The job's pieces report through ``current_bar``, in the same estimated seconds on one core.
    """

    def __init__(self, seconds: float, activity: str = "Simulating") -> None:
        self._seconds, self._activity, self._bar = seconds, activity, None

    def __enter__(self) -> Any:
        """Return the bar, if this job shows its own."""
        if self._seconds < _LONG_SECONDS or current_bar.get() is not None or sys.stderr is None:
            return None
        from tqdm import tqdm

        self._bar = tqdm(
            desc=f"{self._activity} (about {tqdm.format_interval(self._seconds)} on one core)",
            total=self._seconds * (1 + 1e-9),  # the pieces' sum may round up
            bar_format=_FORMAT,
            leave=False,
            miniters=0,
            mininterval=0.2 if sys.stderr.isatty() else _LOG_INTERVAL,
        )
        self._token = current_bar.set(self._bar)
        return self._bar

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            current_bar.reset(self._token)
            self._bar.close()
