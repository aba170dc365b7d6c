"""Where pubs go: any Estimator V2, or a backend, session or batch wrapped in one."""

from functools import cached_property
from typing import Any

from qiskit.primitives import (
    BackendEstimatorV2,
    BaseEstimatorV2,
    PrimitiveResult,
    StatevectorEstimator,
)
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.transpiler import PassManager, generate_preset_pass_manager

from ..._utils.checks import as_reals
from ..live import HoldsEstimator


class PubRunner(HoldsEstimator):
    """An estimator, with the precision that goes with it.

    Attributes:
        estimator: The Estimator V2.
        precision: What is asked in every job; None leaves it to the estimator.
        is_noisy: False if the precision in force is known to be 0.
        prefers_sums: Whether weighted observables are much quicker than their Paulis, and exact.
    """

    def __init__(self, estimator: Any, precision: float | None) -> None:
        self.estimator, self.precision = _as_estimator(estimator), precision
        self.is_noisy = (
            _default_precision(self.estimator) if precision is None else precision
        ) != 0
        # This estimator simulates the circuit again for every observable.
        self.prefers_sums = isinstance(self.estimator, StatevectorEstimator) and not self.is_noisy

    @cached_property
    def preset_pass_manager(self) -> PassManager | None:
        """A pass manager, if the estimator is tied to a backend and does not transpile."""
        backend = _backend_needing_isa(self.estimator)
        if backend is None:
            return None
        return generate_preset_pass_manager(backend=backend, seed_transpiler=0)

    def run(self, pubs: list[EstimatorPub]) -> PrimitiveResult:
        """Run the pubs as one job, or nothing if there are none, and wait for the result."""
        if not pubs:
            return PrimitiveResult([])
        results = self.estimator.run(pubs, precision=self.precision).result()
        for result in results:
            as_reals(result.data.evs, "the estimator's expectation values")
        return results


def _as_estimator(estimator: Any) -> BaseEstimatorV2:
    if isinstance(estimator, BaseEstimatorV2):
        return estimator
    from qiskit.providers import BackendV2
    from qiskit_ibm_runtime import Session

    from ...primitives.packing_estimator import PackingEstimator

    if not isinstance(estimator, BackendV2 | Session):
        raise TypeError(
            "estimator must be an Estimator V2 such as StatevectorEstimator(), a backend, a "
            f"Session or a Batch, got {estimator!r}. Pass None for the built-in engine."
        )
    return PackingEstimator(estimator)


def _backend_needing_isa(estimator: BaseEstimatorV2) -> Any:
    if isinstance(estimator, BackendEstimatorV2):
        return estimator.backend
    # Asking by module spares the other estimators the import of Runtime.
    if any(one.__module__.startswith("qiskit_ibm_runtime.") for one in type(estimator).__mro__):
        return estimator.backend()
    return None


def _default_precision(estimator: BaseEstimatorV2) -> float | None:
    from_options = getattr(getattr(estimator, "options", None), "default_precision", None)
    return getattr(estimator, "default_precision", from_options)
