"""Arrange many copies of a few blocks into as few device-wide circuits as possible."""

import math
from dataclasses import dataclass
from functools import lru_cache

from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.transpiler import Target

from .blocks import Block, BlockCompiler
from .calibration import Calibration
from .slots import Footprint, Slot, SlotFinder

Arrangement = tuple[tuple[Block, Slot], ...]
Demands = tuple[tuple[Footprint, int], ...]


@dataclass(frozen=True)
class RepeatedArrangement:
    """Blocks side by side, and how many circuits repeat that arrangement with other values."""

    arrangement: Arrangement
    repeats: int


class Packer:
    """Transpiles, places and joins blocks for one device, and remembers recent answers."""

    def __init__(
        self,
        target: Target,
        num_qubits: int,
        max_copies: int,
        *,
        gap: int,
        max_error_ratio: float,
        optimization_level: int,
    ) -> None:
        self.device = Calibration(target, num_qubits)
        self._slots = SlotFinder(self.device, gap, max_error_ratio)
        self._max_copies = max_copies
        self.compiler = BlockCompiler(target, self._slots, optimization_level)
        self._fill = lru_cache(1024)(self._slots.fill)
        self.circuit = lru_cache(256)(self._join)

    def arrange(
        self, counts: dict[Block, int], loads: dict[Block, float]
    ) -> list[RepeatedArrangement]:
        """Give every copy a slot. The last circuit of an arrangement may have slots to spare.

        ``loads`` is the share that one copy takes of whatever else limits a circuit, at most 1.
        """
        arrangements = self._arrange(counts, loads, dense=False)
        if _num_circuits(arrangements) == 1:
            return arrangements
        # The best qubits are preferred unless packing tightly saves a circuit.
        return min(arrangements, self._arrange(counts, loads, dense=True), key=_num_circuits)

    def _arrange(
        self, counts: dict[Block, int], loads: dict[Block, float], dense: bool
    ) -> list[RepeatedArrangement]:
        # Wide blocks go first, so that narrow ones can fill what they leave.
        order = sorted(counts, key=lambda block: -block.footprint.num_qubits)
        left = {block: counts[block] for block in order}
        arrangements = []
        while left:
            placed = dict(zip(left, self._fill(self._demands(left, loads), dense), strict=False))
            if len(left) == 1:
                # One arrangement serves to the end, on no more of its slots than that needs.
                [(block, slots)] = placed.items()
                repeats = math.ceil(left[block] / len(slots))
                placed[block] = slots[: math.ceil(left[block] / repeats)]
            else:
                repeats = min(left[block] // len(slots) for block, slots in placed.items())
            for block, slots in placed.items():
                left[block] -= repeats * len(slots)
                if left[block] <= 0:
                    del left[block]
            arrangement = tuple((block, slot) for block, slots in placed.items() for slot in slots)
            arrangements.append(RepeatedArrangement(arrangement, repeats))
        return arrangements

    def _demands(self, left: dict[Block, int], loads: dict[Block, float]) -> Demands:
        """List no more copies than one circuit could hold, so that like requests hit the cache."""
        demands, room, share = [], self._max_copies, 1.0
        for block, count in left.items():
            taken = min(count, room, int(share / loads[block]))
            if not taken:
                break
            demands.append((block.footprint, taken))
            room, share = room - taken, share - taken * loads[block]
        return tuple(demands)

    def _join(self, arrangement: Arrangement, num_qubits: int) -> QuantumCircuit:
        """Build the ISA circuit. Its parameters are those of each block in turn."""
        packed = QuantumCircuit(num_qubits)
        parameters = ParameterVector("p", sum(len(block.columns) for block, _ in arrangement))
        start = 0
        for block, slot in arrangement:
            stop = start + len(block.columns)
            renamed = block.circuit.assign_parameters(parameters[start:stop])
            packed.compose(renamed, slot, inplace=True, copy=False)
            start = stop
        return self.compiler.orient(packed)


def _num_circuits(arrangements: list[RepeatedArrangement]) -> int:
    return sum(repeated.repeats for repeated in arrangements)
