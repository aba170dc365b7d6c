"""Pauli propagation in the Heisenberg picture, done symbolically and once.

Each string that can arise gets a register. Clifford gates and Pauli channels only relabel and
scale strings, and cost nothing when the program runs. A rotation becomes a list of register pairs.
When a qubit reaches its initial state, the strings that differ only there merge, which keeps wide
circuits small: terms that have passed through are then one running sum.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Bits, Floats, Indices
from ..frontend.angles import Angle
from ..frontend.tape import CHANNEL, PARTIAL_SWAP, PLANE, ROTATION, UNITARY, Gate
from ..frontend.transfer import NEGLIGIBLE, relabelling, transfer_rows
from .schedule import Event, NoisyRun, fuse_noisy_runs

MAX_DENSE_QUBITS = 6
_SMALLEST_SCALE = 1e-100
_SCANS_PER_ENTRY = 6

# A partial swap turns (aI - Ia) towards (bc - cb) for each axis a with plane (b, c).
_SWAP_CODES = np.array(
    [[0] * 4] + [[a, a << 2, b | c << 2, c | b << 2] for a, (b, c) in sorted(PLANE.items())]
)


class PauliRotation(NamedTuple):
    """Rotate the expectation values in two columns of registers, or the differences of four."""

    angle: Angle
    registers: Indices


class Rescaling(NamedTuple):
    """Multiply registers by the factors that relabellings left on their strings."""

    registers: Indices
    scales: Floats


class Transfer(NamedTuple):
    """Apply a run's transfer matrix to groups of strings that differ only on its qubit.

    Both arrays are shaped (groups, 4). A string that is not needed has the register -1.
    """

    run: NoisyRun
    registers: Indices
    scales: Floats


class LinearMap(NamedTuple):
    """Expectation values after a dense gate or channel are weighted sums of those before it."""

    after: Indices
    before: Indices
    scales: Floats


class InitialState(NamedTuple):
    """Strings are the scaled product of a qubit's Bloch component and the string without it."""

    qubit: int
    strings: Indices
    letters: Indices
    scales: Floats
    rests: Indices


Step = PauliRotation | Rescaling | Transfer | LinearMap | InitialState


class PropagationSize(NamedTuple):
    """How large a propagation is: table entries in all, strings at once, and registers."""

    entries: float
    peak: float
    registers: float


class TooLargeError(Exception):
    """The propagation passed the size it was allowed."""


class Schedule:
    """Distinct Paulis, shaped (terms, qubits), and the events that they are to pass."""

    def __init__(self, letters: Bits, events: Sequence[Event]) -> None:
        self.letters, self.events = letters, fuse_noisy_runs(events)
        touched = [qubit for event in self.events for qubit in _qubits(event)]
        self.entry_order = list(dict.fromkeys(touched + np.flatnonzero(letters.any(0)).tolist()))
        # tails[i][t] is the first term that equals t on the qubits that have yet to enter at i.
        self.tails = [np.zeros(len(letters), dtype=np.int64)]
        for qubit in reversed(self.entry_order):
            joined = self.tails[-1] * 4 + letters[:, qubit]
            _, first, inverse = np.unique(joined, return_index=True, return_inverse=True)
            self.tails.append(first[inverse])
        self.tails.reverse()

    def estimate(self) -> PropagationSize:
        """Bound the size from above, without listing any string."""
        started = np.zeros(len(self.letters), dtype=bool)
        alive: set[int] = set()
        turns = dict.fromkeys(self.entry_order, 0)
        num_entered, num_tails, count = 0, 1, 0.0
        entries, peak, registers = 0.0, float(len(started)), float(len(started))
        for event in self.events:
            for qubit in set(_qubits(event)) - alive:
                alive.add(qubit)
                num_entered += 1
                starting = (self.letters[:, qubit] > 0) & ~started
                started |= starting
                count += np.count_nonzero(starting)
                num_tails = len(set(self.tails[num_entered][started].tolist())) or 1
            most = num_tails * 4.0 ** min(len(alive), 200)
            if isinstance(event, int):
                alive.remove(event)
                entries, registers = entries + count * 0.75, registers + count
                count = min(count, most / 4)
            elif isinstance(event, NoisyRun):
                count = min(count * 4, most)
                entries, registers = entries + count * 0.75, registers + count * 0.375
            elif relabelling(event):
                pass
            elif event.kind in (UNITARY, CHANNEL):
                growth = 4.0 ** len(event.qubits)
                entries += count * growth if len(event.qubits) <= MAX_DENSE_QUBITS else np.inf
                registers, count = registers + count, min(count * growth, most)
            elif event.kind == PARTIAL_SWAP:
                count = min(count * 4, most)
                entries += count * 0.375
            else:
                # However many rotations follow each other, a letter can only become three.
                turns[event.qubits[0]] += 1
                count = min(count * {1: 2.0, 2: 1.5}.get(turns[event.qubits[0]], 1.0), most)
                entries += count / 4
            if not isinstance(event, int) and len(event.qubits) > 1:
                turns.update(dict.fromkeys(event.qubits, 0))
            peak = max(peak, count)
        return PropagationSize(entries, peak, registers + count)


class Propagation:
    """The steps from the observable back to the start. Term t begins in register t.

    Args:
        schedule: What to propagate.
        max_entries: Past this many table entries, ``TooLargeError`` is raised.
        given_identity: The qubits whose Bloch vector's identity component need not be 1.
        after_event: Told of the progress.
    """

    def __init__(
        self,
        schedule: Schedule,
        max_entries: float,
        given_identity: frozenset[int] = frozenset(),
        after_event: Callable[[], object] | None = None,
    ) -> None:
        self.steps: list[Step] = []
        self.effort = 0.0  # the least max_entries that would have been enough
        self.num_registers, self._num_saved = len(schedule.letters), 0
        self._schedule, self._max_entries = schedule, max_entries
        self._entries, self._peak = 0, self.num_registers
        # A key holds a string's tail in its low bits, then two bits for each qubit alive.
        self._tail_bits = self.num_registers.bit_length()
        self._keys = np.arange(self.num_registers)
        self.registers = np.arange(self.num_registers)
        self._scales = np.ones(self.num_registers)
        self._shifts: dict[int, int] = {}
        self._num_entered = scanned = 0
        for event in schedule.events:
            for qubit in _qubits(event):
                self._enter(qubit)
            if isinstance(event, int):
                self._contract_qubit(event, event in given_identity)
            elif isinstance(event, NoisyRun):
                self._transfer(event)
            else:
                self._pass(event)
            self._peak = max(self._peak, len(self._keys))
            # Strings that stand still take time too, which a trial compilation must not ignore.
            scanned += len(self._keys) * (8 if self._keys.dtype == object else 1)
            self._spend(scanned / _SCANS_PER_ENTRY)
            if after_event is not None:
                after_event()
        self._apply_scales(np.ones(len(self._keys), dtype=bool))

    @property
    def size(self) -> PropagationSize:
        """Its exact size."""
        return PropagationSize(self._entries, self._peak, self.num_registers + self._num_saved / 2)

    def remaining_letters(self) -> Bits:
        """Return the strings that are left, in the order of ``registers``."""
        letters = self._schedule.letters[self._field(0, self._tail_bits)]
        letters[:, self._schedule.entry_order[: self._num_entered]] = 0
        for qubit, shift in self._shifts.items():
            letters[:, qubit] = self._field(shift)
        return letters

    def _field(self, shift: int, width: int = 2) -> Indices:
        return np.asarray(self._keys >> shift & (1 << width) - 1, dtype=np.int64)

    def _spread(self, codes: Indices, qubits: Sequence[int]) -> np.ndarray:
        """Move each qubit's two bits of ``codes`` to its index in a key."""
        wide = codes.astype(self._keys.dtype)
        parts = [(wide >> 2 * i & 3) << self._shifts[q] for i, q in enumerate(qubits)]
        return sum(parts[1:], start=parts[0])

    def _enter(self, qubit: int) -> None:
        if qubit in self._shifts:
            return
        taken = set(self._shifts.values())
        shift = next(
            offset for offset in itertools.count(self._tail_bits, 2) if offset not in taken
        )
        if shift > 61:  # Python's integers have no width limit
            self._keys = self._keys.astype(object)
        self._shifts[qubit] = shift
        self._num_entered += 1
        tails = self._field(0, self._tail_bits)
        moved = self._schedule.tails[self._num_entered][tails] ^ tails
        letters = self._schedule.letters[tails, qubit].astype(np.int64)
        self._keys = self._keys ^ moved.astype(self._keys.dtype) ^ self._spread(letters, [qubit])

    def _pass(self, gate: Gate) -> None:
        codes = self._field(self._shifts[gate.qubits[0]])
        for index, qubit in enumerate(gate.qubits[1:], 1):
            codes |= self._field(self._shifts[qubit]) << 2 * index
        if relabelled := relabelling(gate):
            images, factors = relabelled
            self._keys ^= self._spread(images ^ np.arange(len(images)), gate.qubits)[codes]
            self._scales *= factors[codes]
            if gate.kind == CHANNEL:
                sizes = np.abs(self._scales)
                self._apply_scales((sizes < _SMALLEST_SCALE) | (sizes > 1 / _SMALLEST_SCALE))
        elif gate.kind == ROTATION:
            moves = (codes != 0) & (codes != gate.axis)
            self._rotate(gate, codes, np.array([(0, 0), PLANE[gate.axis]]), moves.view(np.uint8))
        elif gate.kind == PARTIAL_SWAP:
            axes = codes & 3 ^ codes >> 2
            self._apply_scales(axes > 0)
            self._rotate(gate, codes, _SWAP_CODES, axes)
        elif gate.kind in (UNITARY, CHANNEL):
            self._linear_map(gate, codes)
        else:
            raise gate.unknown()

    def _transfer(self, run: NoisyRun) -> None:
        letters = self._field(self._shifts[run.qubits[0]])
        rests, groups = np.unique(
            self._keys ^ self._spread(letters, run.qubits), return_inverse=True
        )
        registers, scales = np.full((len(rests), 4), -1), np.zeros((len(rests), 4))
        registers[groups, letters], scales[groups, letters] = self.registers, self._scales
        is_moving = registers[:, 1:].max(axis=1) >= 0
        if not is_moving.any():
            return
        rests, registers, scales = rests[is_moving], registers[is_moving], scales[is_moving]
        self._count(3 * len(rests))
        self._num_saved += 3 * len(rests)
        is_needed = (registers >= 0) @ (run.pattern() | np.eye(4, dtype=bool))
        registers[is_needed] = self._fill(registers[is_needed])
        # The identity's register is only read, so it keeps its factor.
        kept = np.ones(registers.shape)
        kept[:, 0] = np.where(scales[:, 0], scales[:, 0], 1.0)
        scales[:, 0] = is_needed[:, 0] / kept[:, 0]
        self.steps.append(Transfer(run, registers, scales))
        keys = rests[:, None] ^ self._spread(np.arange(4), run.qubits)
        self._replace(is_moving[groups], keys[is_needed], registers[is_needed], kept[is_needed])

    def _rotate(self, gate: Gate, codes: Indices, orbits: Indices, orbit_of: np.ndarray) -> None:
        """Complete each moving string's orbit, a row of ``orbits``; orbit 0 stands still."""
        moving = orbit_of > 0
        if not moving.any():
            return
        column_of = np.zeros(16, dtype=np.int64)
        column_of[orbits] = np.arange(orbits.shape[1])
        steps = self._spread(orbits ^ orbits[:, :1], gate.qubits)  # from the orbit's first string
        columns, orbit = column_of[codes[moving]], orbit_of[moving]
        heads, groups = np.unique(self._keys[moving] ^ steps[orbit, columns], return_inverse=True)
        self._count(len(heads) * orbits.shape[1] // 2)
        registers = np.full((len(heads), orbits.shape[1]), -1)
        scales, group_orbit = np.zeros(registers.shape), np.empty(len(heads), dtype=np.int64)
        registers[groups, columns], scales[groups, columns] = (
            self.registers[moving],
            self._scales[moving],
        )
        group_orbit[groups] = orbit
        scales = np.where(registers < 0, reduce(np.maximum, np.abs(scales.T))[:, None], scales)
        self._fill(registers)
        # A rotation commutes with a factor that both strings share.
        if (unequal := np.abs(scales[:, 0]) != np.abs(scales[:, 1])).any():
            self.steps.append(Rescaling(registers[unequal].ravel(), scales[unequal].ravel()))
            scales[unequal] = 1.0
        self._replace(moving, heads[:, None] ^ steps[group_orbit], registers, scales)
        # A pair whose signs differ turns the other way.
        opposite = scales[:, :1] != scales[:, 1:2]
        self.steps.append(
            PauliRotation(gate.angle, np.where(opposite, registers[:, ::-1], registers))
        )

    def _linear_map(self, gate: Gate, codes: Indices) -> None:
        if not codes.any():
            return
        moving = codes >= (gate.kind == UNITARY)  # a channel can also lead to the identity
        distinct, inverse = np.unique(codes[moving], return_inverse=True)
        size = 4 ** len(gate.qubits)
        if len(gate.qubits) > MAX_DENSE_QUBITS:
            raise TooLargeError
        self._spend(len(inverse) * size / 2)
        if gate.kind == UNITARY:
            images = transfer_rows([gate.unitary()], distinct)
        else:
            images = gate.transfer_matrix()[distinct]
        is_used = np.abs(images) > NEGLIGIBLE
        is_used[:, 0] |= ~is_used.any(axis=1)  # so that a string that vanishes is set to zero
        strings, new_codes = np.nonzero(is_used[inverse])
        self._count(len(strings))
        keys = self._keys[moving][strings]
        keys ^= self._spread(distinct[inverse[strings]] ^ new_codes, gate.qubits)
        keys, targets = np.unique(keys, return_inverse=True)
        registers = self._fill(np.full(len(keys), -1))
        scales = images[inverse[strings], new_codes] * self._scales[moving][strings]
        self.steps.append(LinearMap(self.registers[moving][strings], registers[targets], scales))
        self._replace(moving, keys, registers, np.ones(len(keys)))

    def _contract_qubit(self, qubit: int, identity_is_given: bool) -> None:
        letters = self._field(self._shifts[qubit])
        keys, groups = np.unique(self._keys ^ self._spread(letters, [qubit]), return_inverse=True)
        del self._shifts[qubit]
        kept = (letters == 0) & (not identity_is_given)
        registers, scales = np.full(len(keys), -1), np.ones(len(keys))
        registers[groups[kept]], scales[groups[kept]] = self.registers[kept], self._scales[kept]
        self._fill(registers)
        moved = ~kept
        groups = groups[moved]
        self._count(len(groups))
        relative = self._scales[moved] / scales[groups]
        self.steps.append(
            InitialState(qubit, self.registers[moved], letters[moved], relative, registers[groups])
        )
        self._keys, self.registers, self._scales = keys, registers, scales

    def _apply_scales(self, chosen: np.ndarray) -> None:
        """Apply the factors that relabellings left on the chosen strings."""
        scaled = chosen & (self._scales != 1)
        if scaled.any():
            self.steps.append(Rescaling(self.registers[scaled], self._scales[scaled]))
            self._scales[scaled] = 1

    def _fill(self, registers: Indices) -> Indices:
        missing = registers < 0
        start = self.num_registers
        self.num_registers += int(np.count_nonzero(missing))
        registers[missing] = np.arange(start, self.num_registers)
        return registers

    def _replace(
        self, old: np.ndarray, keys: np.ndarray, registers: Indices, scales: Floats
    ) -> None:
        kept = ~old
        self._keys = np.concatenate([self._keys[kept], keys.ravel()])
        self.registers = np.concatenate([self.registers[kept], registers.ravel()])
        self._scales = np.concatenate([self._scales[kept], scales.ravel()])

    def _count(self, entries: int) -> None:
        self._entries += entries
        self._spend(self._entries)

    def _spend(self, effort: float) -> None:
        self.effort = max(self.effort, effort)
        if effort > self._max_entries:
            raise TooLargeError


def _qubits(event: Event) -> tuple[int, ...]:
    return (event,) if isinstance(event, int) else event.qubits
