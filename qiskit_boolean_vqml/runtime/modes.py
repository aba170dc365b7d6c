"""Context managers that open a Runtime mode and yield a ``PackingEstimator`` in it."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import Any

from qiskit.providers import BackendV2
from qiskit_ibm_runtime import Batch, Session

from .._utils.checks import as_count
from .cost import Budget
from .journal import Journal
from .packing_estimator import PackingEstimator
from .samplers import is_simulated


def runtime_batch(
    backend: BackendV2 | Session,
    *,
    max_time: int | str | None = None,
    max_renewals: int | None = None,
    **settings: Any,
) -> AbstractContextManager[PackingEstimator]:
    """Open a Runtime ``Batch``, yield a ``PackingEstimator`` in it, and close it on leaving.

    A batch is charged for QPU time alone, so it suits most work.

    Args:
        backend: The backend. An existing ``Batch`` or ``Session`` is used as it is and left open.
        max_time: The longest that the batch may last, in seconds or as text such as "2h 30m".
        max_renewals: How often a batch that has expired may be replaced by a like one. By
            default never if ``max_time`` is given, and otherwise whenever the work needs.
        **settings: Passed to ``PackingEstimator``.

    Returns:
        A context manager that yields the :class:`PackingEstimator`.

    Raises:
        ValueError: If ``max_time`` or ``max_renewals`` is given with an existing session or batch.

    Example:
        >>> from qiskit import QuantumCircuit
        >>> from qiskit_aer import AerSimulator
        >>> with runtime_batch(AerSimulator(), precision=0.1) as device:
        ...     float(device.run([(QuantumCircuit(1), "Z")]).result()[0].data.evs)
        1.0
    """
    return _open(Batch, backend, max_time, max_renewals, settings)


def runtime_session(
    backend: BackendV2 | Session,
    *,
    max_time: int | str | None = None,
    max_renewals: int = 0,
    **settings: Any,
) -> AbstractContextManager[PackingEstimator]:
    """Like ``runtime_batch``, with a ``Session``.

    A session keeps the device between the steps of a training run, and is charged for all of that
    time, the classical work included.

    Args:
        backend: As for :func:`runtime_batch`.
        max_time: The longest that the session may last; by default what ``max_seconds`` leaves.
        max_renewals: How often a session that has expired may be replaced. Each is billed.
        **settings: Passed to ``PackingEstimator``.

    Returns:
        A context manager that yields the :class:`PackingEstimator`.

    Example:
        >>> from qiskit_aer import AerSimulator
        >>> with runtime_session(AerSimulator(), max_time="10m") as device:
        ...     type(device.mode).__name__
        'Session'
    """
    return _open(Session, backend, max_time, max_renewals, settings)


@contextmanager
def _open(
    kind: type[Session],
    backend: BackendV2 | Session,
    max_time: int | str | None,
    max_renewals: int | None,
    settings: dict[str, Any],
) -> Iterator[PackingEstimator]:
    renewals = 0 if max_time else math.inf
    if max_renewals is not None:
        renewals = as_count(max_renewals, "max_renewals", 0)
    if isinstance(backend, BackendV2):
        most = Budget(None, settings.get("max_seconds"), "max_").seconds
        if kind is Session and max_time is None and most is not None:
            spent = Journal(settings.get("journal"), is_simulated(backend)).spent
            max_time = max(1, int(most - spent.seconds))  # all of a session's time is billed
        # It is not entered: that would capture the caller's other primitives too.
        mode = kind(backend, max_time=max_time)
    elif max_time is None and not max_renewals:
        mode = backend
    else:
        raise ValueError(
            "max_time and max_renewals cannot change an existing session or batch. Leave them out."
        )
    with ExitStack() as unadopted:
        if mode is not backend:
            unadopted.callback(mode.close)
        estimator = PackingEstimator(mode, **settings)
        unadopted.pop_all()
    dispatcher = estimator._dispatcher
    if mode is not backend:
        dispatcher.connection.adopt(max_time, renewals)
    # The lock is held between calls too, or a second process could take the journal in mid-run.
    with closing(estimator), dispatcher.journal.locked():
        try:
            yield estimator
        except KeyboardInterrupt:
            dispatcher.interrupt()
            raise
