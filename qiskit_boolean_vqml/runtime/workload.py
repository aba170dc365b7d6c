"""The work that one call asks for, named so that a later run recognises it."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from qiskit.circuit import QuantumCircuit
from qiskit.primitives import PrimitiveResult, PubResult
from qiskit.primitives.containers.estimator_pub import EstimatorPub

from ..transpiler.blocks import Block, BlockCompiler
from .cost import ShotCost
from .fingerprint import fingerprint
from .packed_jobs import Task
from .readings import PauliEstimates, PubCopies

MAX_VALUES = 50_000_000
MAX_BINDINGS = 2_000_000


@dataclass(frozen=True)
class _PubWork:
    pub: EstimatorPub
    reading: PubCopies
    shot_cost: ShotCost
    block: Block | None
    digests: list[str]


class Workload:
    """Pubs as copies, each with a digest of its logical content and nothing of its placement."""

    def __init__(
        self,
        pubs: list[EstimatorPub],
        backend_name: str,
        shot_costs: dict[float | None, ShotCost],
        compiler: BlockCompiler,
    ) -> None:
        _check_size(pubs)
        self._requests = []
        circuits: dict[int, tuple[QuantumCircuit, bytes]] = {}
        for pub in pubs:
            if id(pub.circuit) not in circuits:
                bare = pub.circuit
                if bare.num_clbits:
                    bare = bare.remove_final_measurements(inplace=False)
                circuits[id(pub.circuit)] = bare, fingerprint(bare)
            circuit, gates = circuits[id(pub.circuit)]
            reading, shot_cost = PubCopies(pub), shot_costs[pub.precision]
            context = hashlib.sha256(gates + shot_cost.text + backend_name.encode()).digest()
            values = [context + (row + 0.0).tobytes() for row in reading.values]
            digests = [
                hashlib.sha256(values[copy.binding] + copy.basis.text).hexdigest()[:32]
                for copy in reading.copies
            ]
            block = compiler.block(circuit, gates, reading.qubits) if digests else None
            self._requests.append(_PubWork(pub, reading, shot_cost, block, digests))

    def tasks(self, asked: Counter[str]) -> list[Task]:
        """Key each copy by its digest and by how often that has been ``asked`` before."""
        tasks: list[Task] = []
        repeats: dict[str, int] = {}
        for request in self._requests:
            if request.block is None:
                continue
            for copy, digest in zip(request.reading.copies, request.digests, strict=True):
                count = repeats[digest] = repeats.get(digest, asked.get(digest, 0) - 1) + 1
                values = request.reading.values[copy.binding]
                key = f"{digest}-{count}"
                tasks.append(
                    Task(key, len(tasks), request.block, values, copy.basis, request.shot_cost)
                )
        return tasks

    def result(self, measurements: Iterable[PauliEstimates]) -> PrimitiveResult[PubResult]:
        """Join one measurement for each task into the callers' shapes and order."""
        remaining = iter(measurements)
        results = []
        for request in self._requests:
            estimates = [next(remaining) for _ in request.digests]
            metadata = {
                "shots": request.shot_cost.shots,
                "target_precision": request.pub.precision or request.shot_cost.requested**-0.5,
                "circuit_metadata": request.pub.circuit.metadata,
            }
            data = request.reading.join(
                estimates, request.shot_cost.shots, request.shot_cost.calibration_shots
            )
            results.append(PubResult(data, metadata))
        return PrimitiveResult(results, metadata={"version": 2})


def _check_size(pubs: list[EstimatorPub]) -> None:
    values = sum(pub.size for pub in pubs)
    bindings = sum(pub.parameter_values.size for pub in pubs)
    if values > MAX_VALUES or bindings > MAX_BINDINGS:
        raise ValueError(
            f"One call takes at most {MAX_BINDINGS:,} parameter sets and {MAX_VALUES:,} values, "
            f"got {bindings:,} and {values:,}. Split the pubs over several calls."
        )
