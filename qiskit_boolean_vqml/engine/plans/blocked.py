"""The statevector plan for states too large for the cache. See ``cpu/blocks`` for the layout."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Indices
from ..._utils.compiled.lanes import NATIVE
from ..cpu.blocks import MEASURED_AT_ONCE, PauliMasks, Stage
from ..cpu.program import APPLY_CZ, APPLY_MATRIX, APPLY_QUATERNION, RESET_STATE, ROTATE_DIFFERENCES
from ..frontend.simplify import cz_as_cx
from ..frontend.tape import Gate
from .base import MemoryUse, small_registers
from .statevector import StatevectorPlan, StatevectorProgram, group_paulis, span_of

_MAX_BLOCK_QUBITS = 11
_LANE_QUBITS = len(NATIVE).bit_length() - 1

_GATE_COST = 0.55  # for each amplitude
_PASS_COST = 2.5
_STAGE_OVERHEAD = 40e3
_ON_STATE = (APPLY_QUATERNION, APPLY_CZ, APPLY_MATRIX, ROTATE_DIFFERENCES)


class Pass(NamedTuple):
    """A stage, the starts of the blocks that can differ from zero, and the cost of one block."""

    stage: Stage
    starts: Indices
    block_cost: float


class _Unit(NamedTuple):
    """A gate on several qubits with the one-qubit gates that go with it, or those alone."""

    qubits: frozenset[int]
    gates: list[Gate]


class BlockedPlan(StatevectorPlan):
    """One row at a time, with amplitudes in the lanes and many gates for each pass over them.

    Attributes:
        passes: The evolution, once compiled.
        paulis: The masks of the distinct Paulis, sorted by group.
        order: The index of each of the cone's terms among those.
        lane_signs: Their signs in each lane.
    """

    name = "blocked statevector"

    @property
    def block_qubits(self) -> int:
        """The qubits of one block."""
        return min(_MAX_BLOCK_QUBITS, self.num_qubits - _LANE_QUBITS)

    @property
    def is_possible(self) -> bool:
        """Whether the state is large enough, and each gate fits a block."""
        widest = max((len(gate.qubits) for gate in self.cone.tape.gates), default=0)
        return 2**self.block_qubits >= MEASURED_AT_ONCE and widest <= self.block_qubits

    @property
    def memory(self) -> MemoryUse:
        return MemoryUse(small_registers(self) + (2 << self.block_qubits), 32 * self.size)

    @property
    def compile_cost(self) -> float:
        return 12e3 * len(self.cone.tape.gates) + 1e6

    def block_cost(self, width: int) -> float:
        stages = 2 + len(self.cone.tape.gates) / 100
        return _GATE_COST * self.work + stages * (_PASS_COST * self.size + _STAGE_OVERHEAD)

    def cost(self, members: int, rows: int, width: int) -> float:
        return members * rows * self.block_cost(width)

    def bytes_used(self, width: int, gradient: bool, threads: int) -> float:
        return threads * self.memory.bytes_needed(width) / (1 if gradient else 2)

    @property
    def measuring_cost(self) -> float:
        """The cost of measuring `MEASURED_AT_ONCE` registers."""
        return _GATE_COST * self.measuring_passes * MEASURED_AT_ONCE * len(NATIVE)

    def _compile(self, max_entries: float) -> None:
        cone = self.cone
        qubits = sorted({*cone.support, *(q for gate in cone.tape.gates for q in gate.qubits)})
        stages = _schedule(_units(cz_as_cx(cone.tape.gates)), qubits, self.block_qubits)
        # The qubit of each bit of the state's index.
        layout = sorted(qubits, key=lambda qubit: qubit in (stages[0][0] if stages else ()))
        layout[_LANE_QUBITS:] = layout[_LANE_QUBITS:][::-1]
        touched: set[int] = set()
        self.passes: list[Pass] = []
        for index, (active, gates) in enumerate(stages):
            others = [
                1 << bit
                for bit, qubit in enumerate(layout[_LANE_QUBITS:])
                if qubit in touched and qubit not in active
            ]
            stage = self._stage(layout, active, gates, stages[min(index + 1, len(stages) - 1)][0])
            work = len(stage.program.operations) - stage.program.body_start
            cost = (_GATE_COST * work + _PASS_COST) * 2 ** (self.block_qubits + _LANE_QUBITS)
            self.passes.append(Pass(stage, span_of(others), cost))
            touched.update(qubit for gate in gates for qubit in gate.qubits)
        self._compile_paulis({qubit: 1 << bit for bit, qubit in enumerate(layout)})

    def _stage(
        self, layout: list[int], active: set[int], gates: list[Gate], next_active: set[int]
    ) -> Stage:
        """Return a stage, and update the layout so that the next one's qubits leave the lanes."""
        bits = [bit for bit, qubit in enumerate(layout) if qubit in active]
        builder = self.cone.builder()
        state = StatevectorProgram(builder, gates, len(bits), [layout[bit] for bit in bits])
        flips = {qubit: 2 * flip << _LANE_QUBITS for qubit, flip in state.flips.items()}
        flips.update({layout[bit]: 1 << bit for bit in range(_LANE_QUBITS)})
        lanes = layout[:_LANE_QUBITS]
        # Qubits that the next stage needs take the low bits, so that its blocks lie together.
        staying = sorted((layout[bit] for bit in bits), key=lambda qubit: qubit not in next_active)
        for bit, qubit in enumerate(lanes):
            if qubit in next_active:
                layout[bit] = staying.pop()
                staying.insert(0, qubit)
        for bit, qubit in zip(bits, staying, strict=True):
            layout[bit] = qubit
        program = builder.finish()
        operations = program.operations[program.operations[:, 0] != RESET_STATE]
        on_state = np.isin(operations[:, 0], _ON_STATE)
        return Stage(
            program._replace(
                operations=np.concatenate([operations[~on_state], operations[on_state]]),
                body_start=int(np.count_nonzero(~on_state)),
            ),
            state.first_register,
            span_of([1 << bit - _LANE_QUBITS for bit in bits]),
            span_of([flips[qubit] for qubit in staying]),
            span_of([flips[qubit] for qubit in layout[:_LANE_QUBITS]]),
            lanes == layout[:_LANE_QUBITS],
        )

    def _compile_paulis(self, masks: dict[int, int]) -> None:
        groups, reads, signs = group_paulis(self.cone.letters, masks, masks)
        order = np.concatenate(list(groups.values()))
        rows, first = [], 0
        for (flip, imaginary), terms in groups.items():
            is_whole = 2 * len(terms) > MEASURED_AT_ONCE.bit_length() + 1
            rows.append((flip, imaginary, first, first := first + len(terms), is_whole))
        self.paulis = PauliMasks(np.array(rows, dtype=np.int64), reads[order] >> _LANE_QUBITS)
        self.order = np.argsort(order)[self.cone.terms]
        is_odd = np.bitwise_count(reads[order, None] & np.arange(len(NATIVE))) & 1
        self.lane_signs = signs[order, None] * (1.0 - 2.0 * is_odd)


def _units(gates: Sequence[Gate]) -> list[_Unit]:
    """Attach each run of one-qubit gates whole to a neighbour, so that it stays one gate."""
    units: list[_Unit] = []
    waiting: dict[int, list[Gate]] = defaultdict(list)
    latest: dict[int, _Unit] = {}
    for gate in gates:
        if len(gate.qubits) == 1:
            waiting[gate.qubits[0]].append(gate)
            continue
        before = [each for qubit in gate.qubits for each in waiting.pop(qubit, ())]
        units.append(_Unit(frozenset(gate.qubits), [*before, gate]))
        latest.update(dict.fromkeys(gate.qubits, units[-1]))
    for qubit, run in waiting.items():
        if qubit in latest:
            latest[qubit].gates.extend(run)
        else:
            units.append(_Unit(frozenset([qubit]), run))
    return units


def _schedule(
    units: list[_Unit], qubits: list[int], size: int
) -> list[tuple[set[int], list[Gate]]]:
    """Cut the circuit into stages, each grown by the qubits that bring in the most gates."""
    queues: dict[int, list[int]] = {qubit: [] for qubit in qubits}  # the next unit stands last
    for index in reversed(range(len(units))):
        for qubit in units[index].qubits:
            queues[qubit].append(index)

    def is_ready(index: int) -> bool:
        return all(queues[qubit][-1] == index for qubit in units[index].qubits)

    def take(first: int, active: set[int]) -> list[int]:
        taken, pending = [], [first]
        while pending:
            taken.append(index := pending.pop())
            for qubit in units[index].qubits:
                queues[qubit].pop()
            following = {queues[qubit][-1] for qubit in units[index].qubits if queues[qubit]}
            pending += [i for i in sorted(following) if units[i].qubits <= active and is_ready(i)]
        return taken

    def put_back(taken: list[int]) -> list[int]:
        for index in reversed(taken):
            for qubit in units[index].qubits:
                queues[qubit].append(index)
        return taken

    def gain(index: int, active: set[int]) -> float:
        taken = put_back(take(index, active | units[index].qubits))
        return len(taken) / (len(units[index].qubits - active) or 1e-9)

    def fitting(active: set[int]) -> list[int]:
        heads = sorted({queue[-1] for queue in queues.values() if queue})
        return [i for i in heads if len(active | units[i].qubits) <= size and is_ready(i)]

    def grow(first: int) -> list[int]:
        active = set(units[first].qubits)
        taken = take(first, active)
        while options := fitting(active):
            best = max(options, key=lambda index: gain(index, active))
            active |= units[best].qubits
            taken += take(best, active)
        return put_back(taken)

    stages = []
    while firsts := fitting(set()):
        taken = max(map(grow, dict.fromkeys([firsts[0], firsts[-1]])), key=len)
        for index in taken:
            for qubit in units[index].qubits:
                queues[qubit].pop()
        active = {qubit for index in taken for qubit in units[index].qubits}
        active.update([qubit for qubit in qubits if qubit not in active][: size - len(active)])
        stages.append((active, [gate for index in taken for gate in units[index].gates]))
    return stages
