"""Where a model runs: on the engine, or on any Estimator V2."""

import copy
import math
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, SupportsIndex

import numpy as np
from qiskit.circuit import CircuitInstruction, QuantumCircuit
from qiskit.primitives import (
    BackendEstimatorV2,
    BaseEstimatorV2,
    PrimitiveResult,
    StatevectorEstimator,
)
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.providers import BackendV2
from qiskit.transpiler import PassManager, generate_preset_pass_manager

from .._utils.arrays import Bits
from .._utils.checks import as_reals, fixed_seed
from .._utils.circuits import flattened, for_transpiling
from ..engine.estimator import FastEstimator
from ..runtime.cost import Budget
from .member import MemberGroup
from .simulators import check_same_meaning

# Standard gates that some method of Aer does not know, and those whose parameters it binds wrongly.
_UNKNOWN_GATES = {
    *("c3sx", "ccz", "ch", "cs", "csdg", "cswap", "csx", "dcx", "iswap"),
    *("rccx", "rcccx", "xx_minus_yy", "xx_plus_yy"),
}
_MISBOUND_GATES = {"cp", "crx", "cry", "crz", "cu", "cu1", "cu3"}


@dataclass(frozen=True, eq=False)
class Execution:
    """Where circuits run. Copies of a model share it, with its session and budget.

    Attributes:
        estimator: An Estimator V2, a backend, a ``Session``, a ``Batch``, or None for the engine.
        pass_manager: What transpiles the circuits, in place of the estimator's default.
        precision: The standard error to ask for each Pauli; by default the estimator's own.
        shots: The most shots that one call may spend on a device.
        seconds: The most QPU time, likewise.
    """

    estimator: Any = None
    pass_manager: PassManager | None = None
    precision: float | None = None
    shots: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        if self.precision is not None and not 0 <= self.precision < math.inf:
            raise ValueError(
                f"precision must be a standard error of 0 or more, got {self.precision}."
            )
        if self.pass_manager is not None and not hasattr(self.pass_manager, "run"):
            raise TypeError(
                f"pass_manager must be a PassManager or None, got {self.pass_manager!r:.100}."
            )
        if self.estimator is not None:
            _ = self.primitive  # so that a wrong estimator is refused here
        if self.budget and self.precision is not None:
            raise ValueError("precision and a budget of shots or seconds conflict. Give only one.")
        if self.budget and not self.is_device:
            raise ValueError(
                "shots and seconds need a backend, a Session, a Batch, a PackingEstimator or its "
                f"twin, got {self.estimator!r:.100}. For any other estimator, pass precision."
            )

    @property
    def settings(self) -> tuple[Any, ...]:
        """Its fields, in order."""
        return self.estimator, self.pass_manager, self.precision, self.shots, self.seconds

    def is_for(
        self,
        estimator: Any,
        pass_manager: Any,
        precision: float | None,
        shots: int | None = None,
        seconds: float | None = None,
    ) -> bool:
        """Tell whether these settings are its own."""
        is_same = estimator is self.estimator and pass_manager is self.pass_manager
        return is_same and (precision, shots, seconds) == self.settings[2:]

    @property
    def budget(self) -> Budget | None:
        """The most that one call may spend, if there is a limit."""
        return Budget(self.shots, self.seconds) or None

    @property
    def is_device(self) -> bool:
        """Whether it is a ``PackingEstimator`` or its twin, which take requests for pubs."""
        return self.estimator is not None and getattr(self.primitive, "takes_requests", False)

    @property
    def is_twin(self) -> bool:
        """Whether it predicts a device."""
        return self.is_device and isinstance(self.primitive, FastEstimator)

    @property
    def is_engine(self) -> bool:
        """Whether the engine runs the model itself, with no pubs between them."""
        if self.estimator is None:
            return not self.precision
        # A subclass with a run of its own expects to be called.
        return type(self.primitive).run is FastEstimator.run and not self.is_sampled

    def simulated(self, groups: list[MemberGroup]) -> list[MemberGroup]:
        """Return members as the engine sees them here: transpiled, and with the known noise."""
        is_plain = self.estimator is None and self.pass_manager is None
        if is_plain or not isinstance(simulator := self.primitive, FastEstimator):
            return groups
        moved = []
        for group in groups:
            logical = group.measured
            circuit, letters = self.transpile(logical.circuit, logical.letters)
            measured = logical._with(circuit=circuit, letters=letters, simulator=simulator)
            moved.append(replace(group, measured=measured))
        return moved

    @cached_property
    def primitive(self) -> Any:
        """The Estimator V2 that takes the pubs."""
        if self.estimator is None:
            return FastEstimator()
        if isinstance(self.estimator, BaseEstimatorV2):
            return self.estimator
        from qiskit_ibm_runtime import Session

        from ..runtime.packing_estimator import PackingEstimator

        if not isinstance(self.estimator, BackendV2 | Session):
            raise TypeError(
                "estimator must be an Estimator V2 such as StatevectorEstimator(), a backend, a "
                f"Session or a Batch, got {self.estimator!r}. Pass None for the built-in engine."
            )
        return PackingEstimator(self.estimator)

    @property
    def is_sampled(self) -> bool:
        """Whether results are random: False if the precision in force is known to be 0."""
        if self.is_device:
            return not self.is_twin
        if self.precision is not None:
            return self.precision != 0
        default = getattr(getattr(self.primitive, "options", None), "default_precision", None)
        return getattr(self.primitive, "default_precision", default) != 0

    @property
    def prefers_sums(self) -> bool:
        """Whether weighted observables are exact, and much quicker than their Paulis."""
        # This estimator simulates the circuit again for every observable.
        return isinstance(self.primitive, StatevectorEstimator) and not self.is_sampled

    def transpile(self, circuit: QuantumCircuit, letters: Bits) -> tuple[QuantumCircuit, Bits]:
        """Return a circuit that the estimator cannot misread, and the Paulis on its qubits."""
        pass_manager = self.pass_manager
        if pass_manager is None and circuit.layout is None:
            pass_manager = self._preset_pass_manager
        if pass_manager is None:
            # The package's own estimators flatten for themselves, and key journals by the gates.
            if getattr(self.primitive, "flattens_circuits", False):
                return circuit, letters
            check_same_meaning(self.primitive, circuit, sent := flattened(circuit, _is_portable))
            return sent, letters
        transpiled = pass_manager.run(for_transpiling(circuit, _is_portable))
        if transpiled.layout is None:
            return transpiled, letters
        laid_out = np.zeros((len(letters), transpiled.num_qubits), dtype=np.uint8)
        laid_out[:, transpiled.layout.final_index_layout()] = letters
        return transpiled, laid_out

    def run(self, pubs: list[EstimatorPub]) -> PrimitiveResult:
        """Run the pubs as one job, or nothing if there are none, and wait for the result."""
        if not pubs:
            return PrimitiveResult([])
        results = self.primitive.run(pubs, precision=self.precision).result()
        for result in results:
            as_reals(result.data.evs, "the estimator's expectation values")
        return results

    def seed_run(self, seed: int | None) -> int:
        """Return the seed that a run should use, leaving the choice to an estimator that can."""
        if self.estimator is None and self.is_engine:
            return fixed_seed(seed)
        return int(getattr(self.primitive, "seed_run", fixed_seed)(seed))

    @cached_property
    def _preset_pass_manager(self) -> PassManager | None:
        """A pass manager, if the estimator is tied to a backend and does not transpile."""
        if self.is_device:
            return None
        # Runtime's estimators have a method where BackendEstimatorV2 has a property.
        backend = getattr(self.primitive, "backend", None)
        if callable(backend) or isinstance(self.primitive, BackendEstimatorV2):
            backend = backend() if callable(backend) else backend
            if isinstance(backend, BackendV2):
                return generate_preset_pass_manager(backend=backend, seed_transpiler=0)
        if isinstance(self.primitive, FastEstimator) and self.primitive.target is not None:
            return generate_preset_pass_manager(target=self.primitive.target, seed_transpiler=0)
        return None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        _refuse_account(self.estimator)
        return Execution, self.settings


ENGINE = Execution()


class HasExecutionOptions:
    """For scikit-learn's classes, which must keep an execution's settings as plain attributes."""

    estimator: Any
    pass_manager: PassManager | None
    precision: float | None
    shots: int | None
    seconds: float | None

    def _current(self, execution: Execution) -> Execution:
        """Return the execution that the settings now describe: this one, if they are unchanged."""
        settings = self.estimator, self.pass_manager, self.precision, self.shots, self.seconds
        return execution if execution.is_for(*settings) else Execution(*settings)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo.update({id(live): live for live in (self.estimator, self.pass_manager)})
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(self.__getstate__(), memo))  # type: ignore[call-overload]
        return twin

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        _refuse_account(self.estimator)
        return super().__reduce_ex__(protocol)


def _is_portable(instruction: CircuitInstruction) -> bool:
    name = instruction.name
    is_misbound = name in _MISBOUND_GATES and instruction.is_parameterized()
    return instruction.is_standard_gate() and name not in _UNKNOWN_GATES and not is_misbound


def _refuse_account(estimator: Any) -> None:
    if "qiskit_ibm_runtime" not in sys.modules:  # then there is no account, and no need to load it
        return
    from qiskit_ibm_runtime import QiskitRuntimeService, Session

    backend = getattr(estimator, "backend", None)
    if callable(backend) and not isinstance(estimator, Session):
        backend = backend()
    services = (getattr(holder, "service", None) for holder in (estimator, backend))
    if any(isinstance(service, QiskitRuntimeService) for service in services):
        raise TypeError(
            "This model runs on IBM's service, so a pickle of it would hold your API token. Use "
            "save(), or pickle its .on(None). In a parallel search, use n_jobs=1."
        )
