"""Copying and pickling for objects that hold a live estimator."""

import copy
import sys
from typing import Any, Self, SupportsIndex


class HoldsEstimator:
    """Copies share the estimator, with its session and budget. Pickles never hold credentials."""

    estimator: Any

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(self.__getstate__())  # type: ignore[call-overload]
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self.estimator)] = self.estimator
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(self.__getstate__(), memo))  # type: ignore[call-overload]
        return twin

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if _holds_account(self.estimator):
            raise TypeError(
                f"This {type(self).__name__} runs on IBM's service, so a pickle of it would hold "
                "your API token. Use save(), or pickle its .on(None). In a parallel search, use "
                "n_jobs=1."
            )
        return super().__reduce_ex__(protocol)


def _holds_account(estimator: Any) -> bool:
    runtime = sys.modules.get("qiskit_ibm_runtime")  # without it there can be no account
    if runtime is None:
        return False
    backend = getattr(estimator, "backend", None)
    if callable(backend) and not isinstance(estimator, runtime.Session):
        backend = backend()
    services = (getattr(one, "service", None) for one in (estimator, backend))
    return any(isinstance(service, runtime.QiskitRuntimeService) for service in services)
