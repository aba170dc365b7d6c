"""Context managers that open a Runtime mode and yield a ``PackingEstimator`` in it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import Any

from qiskit.providers import BackendV2
from qiskit_ibm_runtime import Batch, Session

from .packing_estimator import PackingEstimator


def runtime_batch(
    backend: BackendV2 | Session, *, max_time: int | str | None = None, **settings: Any
) -> AbstractContextManager[PackingEstimator]:
    """Open a Runtime ``Batch``, yield a ``PackingEstimator`` in it, and close it on leaving.

    A batch is charged for QPU time alone, so it suits most work. One that expires is replaced.

    Args:
        backend: The backend. An existing ``Batch`` or ``Session`` is used as it is and left open.
        max_time: The longest that the batch may last, in seconds or as text such as "2h 30m".
        **settings: Passed to ``PackingEstimator``.

    Returns:
        A context manager that yields the :class:`PackingEstimator`.

    Raises:
        ValueError: If ``max_time`` is given with an existing session or batch.

    Example:
        >>> from qiskit import QuantumCircuit
        >>> from qiskit_aer import AerSimulator
        >>> with runtime_batch(AerSimulator(), precision=0.1) as device:
        ...     float(device.run([(QuantumCircuit(1), "Z")]).result()[0].data.evs)
        1.0
    """
    return _open(Batch, backend, max_time, settings)


def runtime_session(
    backend: BackendV2 | Session, *, max_time: int | str | None = None, **settings: Any
) -> AbstractContextManager[PackingEstimator]:
    """Like ``runtime_batch``, with a ``Session``.

    A session keeps the device between the steps of a training run, and is charged for all of that
    time, the classical work included.

    Args:
        backend: As for :func:`runtime_batch`.
        max_time: The longest that the session may last.
        **settings: Passed to ``PackingEstimator``.

    Returns:
        A context manager that yields the :class:`PackingEstimator`.

    Example:
        >>> from qiskit_aer import AerSimulator
        >>> with runtime_session(AerSimulator(), max_time="10m") as device:
        ...     type(device.mode).__name__
        'Session'
    """
    return _open(Session, backend, max_time, settings)


@contextmanager
def _open(
    kind: type[Session],
    backend: BackendV2 | Session,
    max_time: int | str | None,
    settings: dict[str, Any],
) -> Iterator[PackingEstimator]:
    if isinstance(backend, BackendV2):
        # It is not entered: that would capture the caller's other primitives too.
        mode = kind(backend, max_time=max_time)
    elif max_time is None:
        mode = backend
    else:
        raise ValueError("max_time cannot change an existing session or batch. Leave it out.")
    with ExitStack() as unadopted:
        if mode is not backend:
            unadopted.callback(mode.close)
        estimator = PackingEstimator(mode, **settings)
        unadopted.pop_all()
    dispatcher = estimator._dispatcher
    if mode is not backend:
        dispatcher.connection.adopt()
    # The lock is held between calls too, or a second process could take the journal in mid-run.
    with closing(estimator), dispatcher.journal.locked():
        yield estimator
