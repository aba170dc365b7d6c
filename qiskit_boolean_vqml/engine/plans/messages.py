"""Exact belief propagation along each Pauli's light cone.

It is the sweep's contraction, along a tree in place of a line. A message is a tensor with one index
for each gate on an edge, and holds all that lies beyond that edge. Paulis share equal messages, so
a sum over a lattice costs a few messages for each edge. A loop is cut at one edge, whose index the
messages from both ends carry along until they meet.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from ..._utils.arrays import Bits, Indices
from ..._utils.paulis import Z
from ..cpu.program import CLEAR, CONTRACT, ONE, ROTATE, ProgramBuilder
from ..frontend.tape import CHANNEL, CZ, ROTATION, ZZ_ROTATION, Gate, Gates
from ..frontend.transfer import NEGLIGIBLE, one_qubit_transfer
from . import bonds
from .base import MemoryUse, Plan, small_operations_cost, touch_cost
from .bonds import LOCAL, PARENT, Core, Layer, Stack
from .commutation import Reach, letters_present, members_of, reaches
from .light_cone import LightCone
from .pauli import add_one_qubit_gates
from .propagation import TooLargeError
from .schedule import NoisyRun

MESSAGE_COST_PER_ENTRY = 2.0
_COMPILE_COST_PER_GATE = 15e3
_MAX_NEIGHBOURS = 8
_MAX_LAYER_GATES = 4
_LEAST_INNER_ENTRIES = 48
_MAX_CUT_SIZE = 1024
_ALL_LETTERS: tuple[bool, ...] = (True,) * 4

Edge: TypeAlias = tuple[int, ...]
Cuts: TypeAlias = tuple[tuple[Edge, int], ...]


class Message(NamedTuple):
    """A tensor for a neighbour.

    Attributes:
        register: Its first register.
        stacks: What each of its last indices does to the qubit that gets it.
        cuts: The edge and size of each of its first indices, sorted.
    """

    register: int
    stacks: tuple[Stack, ...]
    cuts: Cuts = ()


class MessagePlan(Plan):
    """Passes messages towards each Pauli, for each row. Only compiling tells its size."""

    name = "messages"

    def __init__(self, cone: LightCone) -> None:
        super().__init__(cone)
        self._reaches = reaches(cone.tape.gates, letters_present(cone.letters))
        self._entries = self._table_entries = self._registers = 0.0

    @cached_property
    def loops(self) -> np.ndarray:
        """About how many loops each distinct Pauli's cone has; infinity for too wide a gate."""
        count = len(self.cone.letters)
        on_edge: dict[frozenset[int], int] = defaultdict(int)
        on_qubit: dict[int, int] = defaultdict(int)
        too_wide = 0
        for gate, paulis in self._reaches:
            if len(paulis) > 2:
                too_wide |= paulis[0]
            elif len(paulis) == 2:
                on_edge[frozenset(gate.qubits)] |= paulis[0] & paulis[1]
                for qubit in gate.qubits:
                    on_qubit[qubit] |= paulis[0] & paulis[1]
        edges, qubits = (members_of(each.values(), count).sum(0) for each in (on_edge, on_qubit))
        loops = np.maximum(edges - np.maximum(qubits, 1) + 1, 0)
        return np.where(members_of([too_wide], count)[0], np.inf, loops)

    @property
    def memory(self) -> MemoryUse:
        return MemoryUse(self._registers, 40 * self._table_entries)

    @cached_property
    def compile_cost(self) -> float:
        return _COMPILE_COST_PER_GATE * sum(paulis[0].bit_count() for _, paulis in self._reaches)

    def block_cost(self, width: int) -> float:
        streaming = self._registers * touch_cost(self._registers, width)
        return MESSAGE_COST_PER_ENTRY * self._entries + streaming + small_operations_cost(self.cone)

    def _compile(self, max_entries: float) -> None:
        cone, builder = self.cone, self.cone.builder()
        network = _Network(builder, max_entries)
        masks = (paulis[0] | paulis[-1] for _, paulis in self._reaches)
        registers = [
            network.expectation(_lines(self._reaches, np.flatnonzero(is_inside), pauli), letters)
            for pauli, (letters, is_inside) in enumerate(
                zip(cone.letters, members_of(masks, len(cone.letters)).T, strict=True)
            )
        ]
        terms = cone.terms
        builder.read_out(np.array(registers)[terms], np.ones(len(terms)), cone.first_coefficient)
        self.program = builder.finish()
        self._entries = self._effort = network.entries
        self._registers = self.program.num_registers + self.program.num_shared
        self._table_entries = self.program.terms.shape[1]


def _lines(found: Sequence[Reach], chosen: Indices, pauli: int) -> dict[int, list[Gate]]:
    """Return each qubit's gates in a Pauli's cone, with a pair's error joined to its gate."""
    lines: dict[int, list[Gate]] = defaultdict(list)
    for index in chosen.tolist():
        gate = found[index].gate_for(pauli)
        if len(gate.qubits) > 2:
            raise TooLargeError
        if gate.kind == CHANNEL and len(gate.qubits) == 2:
            left, right = (_constant_tail(lines[qubit], gate) for qubit in gate.qubits)
            if left and right:
                del lines[gate.qubits[0]][-len(left) :], lines[gate.qubits[1]][-len(right) :]
                gate = bonds.joined_with_channel((*left, *right[1:], gate))
        for qubit in gate.qubits:
            lines[qubit].append(gate)
    return lines


def _constant_tail(line: list[Gate], joint: Gate) -> list[Gate]:
    """Return a line from its last two-qubit gate on, if all is constant and on this pair."""
    for start in reversed(range(len(line))):
        if line[start].constant is None:
            break
        if len(line[start].qubits) == 2:
            return line[start:] if set(line[start].qubits) == set(joint.qubits) else []
    return []


class _Network:
    """Adds tensors to a program, each of them once."""

    def __init__(self, builder: ProgramBuilder, max_entries: float) -> None:
        self.entries = 0.0
        self._builder, self._max_entries = builder, max_entries
        self._messages: dict[object, Message] = {}
        self._tensors: dict[object, int] = {}
        self._tables: dict[tuple[Core, ...], tuple[Indices, np.ndarray, tuple[int, int], int]] = {}

    def expectation(self, lines: dict[int, list[Gate]], letters: Bits) -> int:
        """Return the register of a Pauli's value, which is a product over its cone's trees."""
        result = ONE
        parent_of: dict[int, int] = {}
        neighbours, cuts = _spanning_forest(lines)
        ends: dict[int, list[tuple[int, Message]]] = defaultdict(list)
        for edge, gates in cuts.items():
            for qubit, other in (edge, edge[::-1]):
                ends[qubit].append((other, self._cut_end(edge, gates, qubit)))
        for root in np.flatnonzero(letters).tolist():
            if root in parent_of:
                continue
            parent_of[root], order, children = -1, [root], {}
            for qubit in order:
                children[qubit] = [each for each in neighbours[qubit] if each != parent_of[qubit]]
                if len(neighbours[qubit]) + len(ends[qubit]) > _MAX_NEIGHBOURS:
                    raise TooLargeError
                parent_of.update(dict.fromkeys(children[qubit], qubit))
                order += children[qubit]
            sent: dict[int, Message] = {}
            for qubit in reversed(order):
                received = [(child, sent[child]) for child in children[qubit]] + ends[qubit]
                received.sort(key=lambda item: (len(item[1].cuts), item[0]))
                key = qubit, tuple(lines[qubit]), int(letters[qubit]), tuple(received)
                if (message := self._messages.get(key)) is None:
                    message = self._messages[key] = self._message(*key)
                sent[qubit] = message
            value = sent[root].register
            result = value if result == ONE else self._contract(result, value, ())
        return result

    def _message(
        self, qubit: int, line: Gates, letter: int, received: tuple[tuple[int, Message], ...]
    ) -> Message:
        runs, steps, sent_gates = _split_line(qubit, line, received)
        tensor = self._bloch_vector(runs[0])
        if not steps:
            return Message(tensor + letter, ())
        patterns = [_pattern(run) for run in runs[1:]]
        needed = [_ALL_LETTERS] * (len(steps) - 1)
        needed.append(tuple(map(bool, patterns[-1][4 * letter : 4 * letter + 4])))
        layers: list[Layer] = [
            bonds.layer_of(tuple(each), len(received), letters)
            for each, letters in zip(steps, needed, strict=True)
        ]
        # The qubit's own history, for every choice of one basis matrix in each layer.
        passed: tuple[Core, ...] = ()
        for index, (layer, run, pattern) in enumerate(zip(layers, runs[1:], patterns, strict=True)):
            step = bonds.line_core(layer.basis, pattern, None if layers[index + 1 :] else letter)
            tensor = self._contract(tensor, self._matrix(run), (*passed, step))
            passed += (bonds.identity_core(bonds.stack_size(layer.basis)),)
        sizes = [bonds.stack_size(layer.basis) for layer in layers]
        cuts: Cuts = ()
        for child, (_, message) in enumerate(received):
            cores = [layer.children[child] for layer in layers]
            carrying, cuts = _carry(cuts, message.cuts)
            tensor = self._contract(tensor, message.register, (*carrying, *cores))
            sizes = [each.shape[0] for each in cores]
        carrying, _ = _carry(cuts, ())
        for index, layer in enumerate(layers):
            if layer.angle is not None:
                turned = list(map(bonds.identity_core, sizes))
                turned[index], sizes[index] = layer.angle, layer.angle.shape[0]
                harmonics = self._harmonics(sent_gates[index])
                tensor = self._contract(tensor, harmonics, (*carrying, *turned))
        stacks = tuple([layer.sent for layer in layers if layer.sent is not None])
        return Message(tensor, stacks, cuts)

    def _cut_end(self, edge: Edge, gates: list[Gate], qubit: int) -> Message:
        """Return the identity matrix that stands for what lies beyond a cut."""
        if any(gate.constant is None for gate in gates):
            raise TooLargeError
        stacks = tuple([bonds.cut_halves(gate)[gate.qubits.index(qubit)] for gate in gates])
        if (size := math.prod(map(bonds.stack_size, stacks))) > _MAX_CUT_SIZE:
            raise TooLargeError
        if (key := ("identity", size)) not in self._tensors:
            builder = self._builder
            first = self._tensors[key] = builder.allocate(size**2, shared=True)
            builder.emit(CLEAR, first, first + size**2, shared=True)
            builder.copy(first + (size + 1) * np.arange(size), np.full(size, ONE), np.ones(size))
        return Message(self._tensors[key], stacks, ((edge, size),))

    def _bloch_vector(self, run: Gates) -> int:
        if (key := ("vector", run)) not in self._tensors:
            first = self._tensors[key] = self._constants([1.0, 0.0, 0.0, 1.0], run)
            add_one_qubit_gates(self._builder, run, ONE, [first + 1], shared=first < 0)
        return self._tensors[key]

    def _matrix(self, run: Gates) -> int:
        if (key := ("matrix", run)) not in self._tensors:
            first = self._tensors[key] = self._constants([1.0, *np.eye(4)[1:].T.flat], run)
            columns = list(range(first + 1, first + 13, 3))
            add_one_qubit_gates(self._builder, run, ONE, columns, shared=first < 0)
        return self._tensors[key]

    def _harmonics(self, gate: Gate) -> int:
        """Return the first of the registers of 1, and the cosine and sine of a gate's angle."""
        if (key := ("harmonics", gate.angle)) not in self._tensors:
            builder, angle = self._builder, self._builder.angle(gate.angle)
            first = self._tensors[key] = self._constants([1.0, 1.0, 0.0], [gate])
            builder.emit(ROTATE, *builder.pairs([first + 1], [first + 2]), angle, shared=first < 0)
        return self._tensors[key]

    def _constants(self, values: list[float], gates: Iterable[Gate]) -> int:
        return self._builder.constants(values, shared=not any(gate.inputs for gate in gates))

    def _contract(self, left: int, right: int, cores: tuple[Core, ...]) -> int:
        """Join two tensors by the Kronecker product of the cores, one for each index."""
        if (known := self._tensors.get((left, right, cores))) is not None:
            return known
        self.entries += math.prod(map(len, cores))
        if self.entries > self._max_entries:
            raise TooLargeError
        builder = self._builder
        if cores not in self._tables:
            outer, inner = _halves(cores)
            offsets = outer.indices * np.array(inner.shape)[:, None]
            span = builder.terms(inner.indices, inner.scales)
            self._tables[cores] = offsets, outer.scales, span, outer.shape[0] * inner.shape[0]
        offsets, scales, span, size = self._tables[cores]
        result = self._tensors[left, right, cores] = builder.allocate(size)
        if builder.num_registers >= 2**31:
            raise TooLargeError
        starts = offsets + np.array([[result], [left], [right]])
        builder.emit(CLEAR, result, result + size)
        builder.emit(CONTRACT, *builder.terms(starts, scales), *span)
        return result


def _spanning_forest(
    lines: dict[int, list[Gate]],
) -> tuple[dict[int, list[int]], dict[Edge, list[Gate]]]:
    """Return each qubit's neighbours, and the gates of the cut edges, which have the fewest."""
    on_edge: dict[Edge, list[Gate]] = defaultdict(list)
    for qubit, line in lines.items():
        for gate in line:
            if len(gate.qubits) == 2 and qubit < (other := sum(gate.qubits) - qubit):
                on_edge[qubit, other].append(gate)
    neighbours: dict[int, list[int]] = defaultdict(list)
    tree_of, cuts = {qubit: [qubit] for qubit in lines}, {}
    for edge in sorted(on_edge, key=lambda edge: (-len(on_edge[edge]), edge[::-1])):
        small, large = sorted(map(tree_of.__getitem__, edge), key=len)
        if small is not large:
            large += small
            tree_of.update(dict.fromkeys(small, large))
            neighbours[edge[0]].append(edge[1])
            neighbours[edge[1]].append(edge[0])
        else:
            cuts[edge] = on_edge[edge]
    return neighbours, cuts


def _carry(left: Cuts, right: Cuts) -> tuple[list[Core], Cuts]:
    """Return the cores that pass on two tensors' cuts or close them, and the cuts left open."""
    cuts = sorted({*left, *right})
    cores = [bonds.identity_core(cut[1], cut in left, cut in right) for cut in cuts]
    return cores, tuple([cut for cut in cuts if (cut in left) != (cut in right)])


def _halves(cores: tuple[Core, ...]) -> tuple[Core, Core]:
    """Multiply the cores out to two tables, each about the root of the whole in size."""
    least = max(_LEAST_INNER_ENTRIES, math.prod(map(len, cores)) ** 0.5 / 2)
    cut = len(cores)
    while cut and math.prod(map(len, cores[cut:])) < least:
        cut -= 1
    return bonds.kron(cores[:cut]), bonds.kron(cores[cut:])


def _split_line(
    qubit: int, line: Gates, received: tuple[tuple[int, Message], ...]
) -> tuple[list[Gates], list[list[tuple[int, Stack]]], dict[int, Gate]]:
    """Return a line's runs of one-qubit gates, the layers between, and its parent's gates."""
    sources = {child: (role, iter(each.stacks)) for role, (child, each) in enumerate(received)}
    runs: list[Gates] = []
    layers: list[list[tuple[int, Stack]]] = []
    sent_gates: dict[int, Gate] = {}
    run: list[Gate] = []
    met: set[int] = set()
    for gate in line:
        if len(gate.qubits) == 1:
            run.append(gate)
            continue
        other = sum(gate.qubits) - qubit
        joins = bool(layers) and other not in met and len(met) < _MAX_LAYER_GATES
        if joins and gate.kind in (CZ, ZZ_ROTATION) and all(map(_is_z_rotation, run)):
            pass  # they commute with the gate, and wait for the next run
        elif joins and (matrix := _axis_permutation(tuple(run))) is not None:
            layers[-1].append((LOCAL, matrix))
            run = []
        else:
            runs.append(tuple(run))
            layers.append([])
            run, met = [], set()
        met.add(other)
        if other in sources:
            layers[-1].append((sources[other][0], next(sources[other][1])))
        else:
            layers[-1].append((PARENT, bonds.half_of(gate, qubit)))
            sent_gates[len(layers) - 1] = gate
    return [*runs, tuple(run)], layers, sent_gates


def _is_z_rotation(gate: Gate) -> bool:
    return gate.kind == ROTATION and gate.axis == Z


@lru_cache(maxsize=4096)
def _axis_permutation(run: Gates) -> Stack | None:
    """Return the matrix of a constant run that takes each axis to one other, as errors do."""
    if any(gate.constant is None for gate in run):
        return None
    matrix = np.eye(4)
    for gate in run:
        matrix = one_qubit_transfer(gate) @ matrix
    return matrix.tobytes() if np.count_nonzero(np.abs(matrix[1:, 1:]) > NEGLIGIBLE) <= 3 else None


@lru_cache(maxsize=4096)
def _pattern(run: Gates) -> bytes:
    return NoisyRun((), run).pattern().tobytes()
