"""What one call asks for: circuits, Paulis and values, and the sums that are made of them."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.primitives import BindingsArray
from scipy import sparse

from .._utils.arrays import Bits, Floats, Indices
from .._utils.circuits import NeedsValuesError, UnsupportedCircuitError
from .._utils.paulis import Z, distinct_strings, group_by_basis
from ..engine.frontend.reader import read_circuit
from ..engine.plans.light_cone import light_cones
from .fingerprint import fingerprint

MAX_VALUES = 50_000_000
MAX_BINDINGS = 2_000_000


class Owners(NamedTuple):
    """Which member each row of values belongs to, and how many members there are."""

    indices: Indices
    total: int


class OwnedBindings(BindingsArray):
    """A QNN's values, marked so that a device gives its pubs the qubits that it gives the QNN."""

    owners: Owners | None = None


class Request(NamedTuple):
    """Every one of some Paulis, none of them the identity, for every row of a circuit's values."""

    circuit: QuantumCircuit
    letters: Bits
    values: Floats
    precision: float | None = None
    owners: Owners | None = None  # by default each row is its own


class Sums(NamedTuple):
    """What one request adds to each row of some outputs: a few observables, each at a binding.

    Attributes:
        bindings: Shaped (rows, terms).
        observables: Likewise.
        coefficients: Shaped (observables x outputs, the request's Paulis).
    """

    bindings: Indices
    observables: Indices
    coefficients: sparse.csr_array


class Goal(NamedTuple):
    """The error to lower: the sum of ``importance`` times the variance of each row and output."""

    sums: Mapping[int, Sums]
    importance: Floats
    may_merge: bool = True


class Experiment:
    """A circuit to run with each of some values in each of some bases. Each pair is a *copy*.

    Copies are numbered as ``binding * len(bases) + basis``.

    Attributes:
        circuit: The gates.
        qubits: The logical qubits that are measured.
        letters: The distinct Paulis, on those qubits.
        values: Shaped (bindings, parameters).
        precision: What was asked for each Pauli.
        owners: Whose each binding is.
        bases: The measurement bases, on those qubits.
        basis_of: Each Pauli's basis.
    """

    def __init__(self, request: Request) -> None:
        self.circuit, self.values, self.precision = (
            request.circuit,
            request.values,
            request.precision,
        )
        self.owners: Any = request.owners
        self.qubits = tuple(np.flatnonzero(request.letters.any(axis=0)).tolist())
        self.letters = np.ascontiguousarray(request.letters[:, self.qubits])
        bases, self.basis_of = group_by_basis(self.letters)
        self.bases = np.where(bases, bases, np.uint8(Z))
        self.shape = len(self.values), len(bases)

    @cached_property
    def digest(self) -> bytes:
        """What its circuit computes."""
        return fingerprint(self.circuit)

    @property
    def on_all_qubits(self) -> Bits:
        """Its Paulis on all of the circuit's qubits."""
        letters = np.zeros((len(self.letters), self.circuit.num_qubits), dtype=np.uint8)
        letters[:, self.qubits] = self.letters
        return letters

    def light_cones(self) -> list[int]:
        """Return each Pauli's light cone as a mask. Those that do not meet are independent."""
        try:
            tape = read_circuit(self.circuit, self.circuit.parameters)
        except (UnsupportedCircuitError, NeedsValuesError):
            return [1] * len(self.letters)
        return light_cones(tape, self.on_all_qubits)

    def digests(self, context: bytes, copies: Indices) -> np.ndarray:
        """Return a 64-bit digest of each copy's logical content, and nothing of its placement."""
        context = hashlib.sha256(self.digest + context + repr(self.qubits).encode()).digest()

        def hashed(kind: bytes, rows: np.ndarray) -> np.ndarray:
            digests = (hashlib.sha256(context + kind + row.tobytes()).digest()[:8] for row in rows)
            return np.frombuffer(b"".join(digests), "<u8")

        bindings, bases = np.divmod(copies, len(self.bases))
        used, bindings = np.unique(bindings, return_inverse=True)
        return hashed(b"v", self.values[used] + 0.0)[bindings] + hashed(b"b", self.bases)[bases]


class Workload:
    """Requests as experiments.

    Args:
        requests: The work.
        merges: Whether requests for one circuit and the same values may share their shots.

    Attributes:
        experiments: What is to run.
        parts: For each request, its experiment and the indices there of its bindings and Paulis;
            None if it needs no shots.
        num_unmerged: The copies that there would be without merging, at most.
    """

    def __init__(self, requests: Sequence[Request], merges: bool = False) -> None:
        self.requests, self.experiments = requests, list[Experiment]()
        self.parts: list[tuple[int, Indices, Indices] | None] = [None] * len(requests)
        check_size(
            sum(len(each.values) for each in requests),
            sum(len(each.values) * len(each.letters) for each in requests),
        )
        digests: dict[int, bytes] = {}
        alike: dict[object, list[int]] = {}
        for index, (circuit, letters, values, _, owners) in enumerate(requests):
            if not np.isfinite(values).all():
                raise ValueError("Parameter values must be finite, got NaN or infinity.")
            if len(letters) and len(values):
                key: object = index
                if merges and owners and owners.total == 1:
                    if id(circuit) not in digests:
                        digests[id(circuit)] = fingerprint(circuit)
                    key = digests[id(circuit)], letters.any(axis=0).tobytes()
                alike.setdefault(key, []).append(index)
        self.num_unmerged = 0
        for indices in alike.values():
            merged = [requests[index] for index in indices]
            letters, paulis = distinct_strings(np.concatenate([each.letters for each in merged]))
            values = np.concatenate([each.values for each in merged]).astype("<f8")
            bindings, owners = np.arange(len(values)), merged[0].owners
            if len(merged) > 1:
                values, bindings = np.unique(values, axis=0, return_inverse=True)
                owners = Owners(np.zeros(len(values), dtype=np.int64), 1)
            experiment = Experiment(
                merged[0]._replace(letters=letters, values=values, owners=owners)
            )
            for index, each in zip(indices, merged, strict=True):
                rows, bindings = np.split(bindings, [len(each.values)])
                columns, paulis = np.split(paulis, [len(each.letters)])
                self.parts[index] = len(self.experiments), rows, columns
                self.num_unmerged += len(rows) * len(np.unique(experiment.basis_of[columns]))
            self.experiments.append(experiment)
        self._deal_unowned()

    def _deal_unowned(self) -> None:
        """Number the bindings of plain pubs in order, through all the pubs of one circuit."""
        alike: dict[object, list[Experiment]] = {}
        for experiment in self.experiments:
            if experiment.owners is None:
                alike.setdefault((experiment.digest, experiment.qubits), []).append(experiment)
        for listed in alike.values():
            ends = np.cumsum([len(each.values) for each in listed]).tolist()
            for experiment, start, end in zip(listed, [0, *ends], ends, strict=False):
                experiment.owners = Owners(np.arange(start, end), ends[-1])

    def by_experiment(self, sums: Mapping[int, Sums], num_outputs: int) -> dict[int, Sums]:
        """Rewrite sums of the requests' Paulis as sums of the experiments'."""
        gathered: dict[int, list[Sums]] = {}
        for request, (bindings, observables, matrix) in sums.items():
            if part := self.parts[request]:
                index, rows, columns = part
                listed = gathered.setdefault(index, [])
                first = sum(each.coefficients.shape[0] for each in listed) // num_outputs
                shape = matrix.shape[0], len(self.experiments[index].letters)
                moved = sparse.csr_array(
                    (matrix.data, columns[matrix.indices], matrix.indptr), shape
                )
                listed.append(Sums(rows[bindings], observables + first, moved))
        return {
            index: Sums(
                np.hstack([each.bindings for each in listed]),
                np.hstack([each.observables for each in listed]),
                sparse.vstack([each.coefficients for each in listed], format="csr"),
            )
            for index, listed in gathered.items()
        }

    def digest(self, goal: Goal | None) -> str:
        """Hash all that decides how a budget is shared out, but for the device."""
        digest = hashlib.sha256()
        arrays: list[np.ndarray] = []
        for experiment in self.experiments:
            digest.update(experiment.digest)
            arrays += [experiment.letters, experiment.values]
        for bindings, _, matrix in goal.sums.values() if goal else ():
            arrays += [np.sort(bindings, axis=0), matrix.indices.astype("<i8"), matrix.data]
        for array in arrays:
            digest.update(array.tobytes())
        return digest.hexdigest()


def check_size(bindings: int, values: int) -> None:
    """Refuse a call that is too large to plan."""
    if values > MAX_VALUES or bindings > MAX_BINDINGS:
        raise ValueError(
            f"One call takes at most {MAX_BINDINGS:,} parameter sets and {MAX_VALUES:,} values, "
            f"got {bindings:,} and {values:,}. Split the pubs over several calls."
        )
