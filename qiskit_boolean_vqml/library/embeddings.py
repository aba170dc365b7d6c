"""The phase and QRAC embeddings of a row of bits: their circuits, and what those encode."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import TypeAlias

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression, ParameterVector, QuantumCircuit

from .._utils.arrays import Bits
from .._utils.checks import as_count, as_reals
from .._utils.paulis import X, Y, Z

# These angles give the bits of a qubit equally long axes.
_AZIMUTH = math.pi / 4
_POLAR_ANGLES = {2: math.pi / 2, 3: math.acos(1 / math.sqrt(3))}
_SHORTEST_AXIS = 1e-8


class PhaseEmbedding(QuantumCircuit):
    r"""One bit per qubit, as the sign of its X axis.

    .. math:: |x\rangle = \bigotimes_i R_Z(\pi x_i) H |0\rangle, \qquad
        \langle X_i \rangle = (-1)^{x_i}.

    Every function of the bits is an expectation value in this state.

    Args:
        num_bits: The number of bits, which is also the number of qubits and of parameters.
        parameter_prefix: The name of the parameter vector.

    Raises:
        ValueError: If ``num_bits`` is below 1.

    Example:
        >>> from qiskit.quantum_info import Pauli, Statevector
        >>> state = Statevector(PhaseEmbedding(2).assign_parameters([1, 0]))
        >>> round(float(state.expectation_value(Pauli("IX")).real), 6)
        -1.0
    """

    def __init__(self, num_bits: int, *, parameter_prefix: str = "x") -> None:
        num_bits = as_count(num_bits, "num_bits")
        super().__init__(num_bits, name="PhaseEmbedding")
        self.h(self.qubits)
        EMBEDDINGS["phase"].upload(self, ParameterVector(parameter_prefix, num_bits).params)


class QRACEmbedding(QuantumCircuit):
    r"""Three or two bits per qubit, as the signs of its Bloch vector (a random access code).

    In the (3,1) code, qubit q holds the bits :math:`x, y, z` numbered :math:`3q` to :math:`3q+2`
    in the Bloch vector

    .. math:: \big((-1)^x \sin\alpha_2 \cos\alpha_1,\ (-1)^y \sin\alpha_2 \sin\alpha_1,\
        (-1)^z \cos\alpha_2\big).

    In the (2,1) code it holds :math:`x, y`, and :math:`\alpha_2 = \pi/2`. Missing bits are 0. A
    model reaches exactly the Fourier terms with at most one bit on each qubit.

    Args:
        num_bits: The number of bits and of parameters.
        bits_per_qubit: 3 or 2. There are ``ceil(num_bits / bits_per_qubit)`` qubits.
        trainable: Whether each pattern of each qubit's bits has a state of its own to learn
            (Thumwanit et al.). The weights are offsets to its polar angle and azimuth, so
            zeros give the fixed code, and a QNN starts there.
        alpha1: The azimuth of the state whose bits are all 0.
        alpha2: Its polar angle, in the (3,1) code. The defaults make every axis
            ``1 / sqrt(bits_per_qubit)`` long.
        parameter_prefix: The name of the bit parameters.
        weight_prefix: The name of the weights, if it is trainable.

    Raises:
        ValueError: If the angles give the axis of some bit no length, which would lose that bit.

    Example:
        >>> QRACEmbedding(7).num_qubits, QRACEmbedding(7, bits_per_qubit=2).num_qubits
        (3, 4)
    """

    def __init__(
        self,
        num_bits: int,
        *,
        bits_per_qubit: int = 3,
        trainable: bool = False,
        alpha1: float = _AZIMUTH,
        alpha2: float | None = None,
        parameter_prefix: str = "x",
        weight_prefix: str = "\N{GREEK SMALL LETTER ALPHA}",
    ) -> None:
        num_bits = as_count(num_bits, "num_bits")
        angles = _as_angles(as_count(bits_per_qubit, "bits_per_qubit"), alpha1, alpha2)
        super().__init__(-(-num_bits // bits_per_qubit), name="QRACEmbedding")
        bits = ParameterVector(parameter_prefix, num_bits).params
        whole, rest = divmod(num_bits, bits_per_qubit)
        num_patterns = whole * 2**bits_per_qubit + (2**rest if rest else 0)
        self._offsets = ParameterVector(weight_prefix, 2 * num_patterns * bool(trainable)).params
        _append_qrac(
            self, bits, bits_per_qubit, *angles, iter(self._offsets) if trainable else None
        )

    @property
    def offset_params(self) -> list[Parameter]:
        """The unbound weights: for each qubit, its patterns' polar angles and then azimuths."""
        return [offset for offset in self._offsets if self.has_parameter(offset)]

    weight_params = offset_params

    @property
    def input_params(self) -> list[Parameter]:
        """The other parameters, in Qiskit's order."""
        offsets = set(self._offsets)
        return [parameter for parameter in self.parameters if parameter not in offsets]


@dataclass(frozen=True)
class Embedding:
    r"""A way to put bits on qubits, for any number of bits.

    Bit j lies on qubit ``j // bits_per_qubit`` and on axis ``axes[j % bits_per_qubit]``, so the
    Pauli :math:`P_s` with those letters reads the Fourier term :math:`s`:

    .. math:: \langle P_s \rangle = \ell^{|s|} \prod_{j \in s} (-1)^{x_j},

    where :math:`\ell` is ``axis_length``. Wherever the package takes an ``embedding``, it takes
    one of these, its name, or its circuit.

    Attributes:
        name: ``"phase"``, ``"qrac2"`` or ``"qrac"``.
        axes: The Pauli, from 1 to 3 for X to Z, that reads each bit of a qubit.

    Example:
        >>> code = as_embedding("qrac2")
        >>> code.bits_per_qubit, code.circuit(5).num_qubits
        (2, 3)
    """

    name: str
    axes: tuple[int, ...]

    def __post_init__(self) -> None:
        if self.axes not in ((X,), (X, Y), (X, Y, Z)):
            raise ValueError(f"axes must be (1,), (1, 2) or (1, 2, 3), got {self.axes!r}.")

    @property
    def bits_per_qubit(self) -> int:
        """How many bits a qubit holds."""
        return len(self.axes)

    @property
    def axis_length(self) -> float:
        """The factor by which each bit of a term shrinks its Pauli's expectation value."""
        return float(self.bits_per_qubit**-0.5)

    @property
    def is_orthogonal(self) -> bool:
        """Whether different rows get orthogonal states."""
        return self.bits_per_qubit == 1

    @property
    def is_complete(self) -> bool:
        """Whether its states span all Hermitian matrices, so a function fixes its observable."""
        return self.bits_per_qubit == 3

    def num_qubits(self, num_bits: int) -> int:
        """Return the width that ``num_bits`` bits take.

        Args:
            num_bits: The number of bits.

        Returns:
            The number of qubits.
        """
        return -(-num_bits // self.bits_per_qubit)

    def circuit(self, num_bits: int) -> QuantumCircuit:
        """Return a new circuit with one parameter for each of ``num_bits`` bits.

        Args:
            num_bits: The number of bits.

        Returns:
            A :class:`PhaseEmbedding` or a :class:`QRACEmbedding`.
        """
        return _circuit(self, as_count(num_bits, "num_bits")).copy()

    def upload(self, circuit: QuantumCircuit, bits: Sequence[Parameter]) -> None:
        """Append to ``circuit`` the rotations that depend on ``bits``.

        Args:
            circuit: Changed in place.
            bits: The parameters, from qubit 0 on.
        """
        if self.is_orthogonal:
            for qubit, bit in enumerate(bits):
                circuit.rz(math.pi * bit, qubit)
        else:
            polar = _POLAR_ANGLES[self.bits_per_qubit]
            _append_qrac(circuit, bits, self.bits_per_qubit, _AZIMUTH, polar)

    def letters(self, terms: Sequence[Sequence[int]], num_qubits: int) -> Bits:
        """Return the (terms, qubits) Paulis, from 0 to 3 for I to Z, that read the terms.

        Args:
            terms: Each term's bits, at most one on each qubit.
            num_qubits: The width.

        Returns:
            One row for each term.
        """
        rows = np.repeat(np.arange(len(terms)), list(map(len, terms)))
        bits = np.fromiter(chain.from_iterable(terms), np.int64)
        qubits, positions = np.divmod(bits, self.bits_per_qubit)
        letters = np.zeros((len(terms), num_qubits), dtype=np.uint8)
        letters[rows, qubits] = np.take(self.axes, positions)
        return letters

    def readout_angles(self, positions: slice = slice(None)) -> tuple[float, float]:
        """Return the RZ and RY angles after which Z reads a bit that fills a qubit's positions.

        Args:
            positions: Which of the qubit's bits are that bit; by default all.

        Returns:
            The two angles.
        """
        x, y, z = (float(axis in self.axes[positions]) for axis in (X, Y, Z))
        return -math.atan2(y, x), -math.atan2(math.hypot(x, y), z)

    def readout(self, num_qubits: int) -> QuantumCircuit:
        """Return the gates after which Z reads the sign of a bit that fills a whole qubit.

        Args:
            num_qubits: The width.

        Returns:
            One-qubit gates without parameters.
        """
        circuit = QuantumCircuit(num_qubits)
        if self.is_orthogonal:
            circuit.h(circuit.qubits)
        else:
            for rotate, angle in zip((circuit.rz, circuit.ry), self.readout_angles(), strict=True):
                rotate(angle, circuit.qubits)
        return circuit


EmbeddingLike: TypeAlias = Embedding | str | QuantumCircuit

EMBEDDINGS = {
    name: Embedding(name, axes)
    for name, axes in (("phase", (X,)), ("qrac2", (X, Y)), ("qrac", (X, Y, Z)))
}


def as_embedding(embedding: EmbeddingLike) -> Embedding:
    """Return the :class:`Embedding` that an argument stands for.

    Args:
        embedding: An ``Embedding``, its name, or its circuit for any number of bits. A circuit is
            recognised by its gates.

    Returns:
        The embedding.

    Raises:
        ValueError: If it is none of these.
    """
    for known in EMBEDDINGS.values():
        if isinstance(embedding, QuantumCircuit):
            if _is_circuit_of(known, embedding):
                return known
        elif isinstance(embedding, Embedding | str) and embedding in (known, known.name):
            return known
    given = "another circuit" if isinstance(embedding, QuantumCircuit) else f"{embedding!r:.100}"
    raise ValueError(
        f"embedding must be one of {', '.join(map(repr, EMBEDDINGS))}, or its circuit with the "
        f"default angles, got {given}. LinearQNN takes any circuit."
    )


def make_embedding(kind: EmbeddingLike, num_bits: int) -> QuantumCircuit:
    """Return an embedding's circuit.

    Args:
        kind: ``"phase"``, ``"qrac2"`` or ``"qrac"``.
        num_bits: The number of bits.

    Returns:
        A circuit with one parameter per bit.

    Raises:
        ValueError: If the embedding is unknown.
    """
    return as_embedding(kind).circuit(num_bits)


@lru_cache(maxsize=32)
def _circuit(embedding: Embedding, num_bits: int) -> QuantumCircuit:
    if embedding.is_orthogonal:
        return PhaseEmbedding(num_bits)
    return QRACEmbedding(num_bits, bits_per_qubit=embedding.bits_per_qubit)


def _is_circuit_of(embedding: Embedding, circuit: QuantumCircuit) -> bool:
    num_bits = circuit.num_parameters
    if not num_bits or circuit.num_qubits != embedding.num_qubits(num_bits):
        return False
    return bool(_circuit(embedding, num_bits).assign_parameters(circuit.parameters) == circuit)


def _append_qrac(
    circuit: QuantumCircuit,
    bits: Sequence[Parameter],
    step: int,
    alpha1: float,
    alpha2: float,
    offsets: Iterator[Parameter] | None = None,
) -> None:
    for qubit, start in enumerate(range(0, len(bits), step)):
        x, *rest = held = bits[start : start + step]
        azimuth = alpha1 + (math.pi - 2 * alpha1) * x
        azimuth = (1 - 2 * rest[0]) * azimuth if rest else azimuth
        polar = alpha2 + (math.pi - 2 * alpha2) * rest[1] if len(rest) > 1 else alpha2
        if offsets is not None:
            polar, azimuth = polar + _selected(held, offsets), azimuth + _selected(held, offsets)
        circuit.ry(polar, qubit)
        circuit.rz(azimuth, qubit)


def _selected(bits: Sequence[Parameter], values: Iterator[Parameter]) -> ParameterExpression:
    """Take a value for each pattern, in truth-table order; return that of the bits' pattern."""
    if not bits:
        return next(values)
    *low, high = bits
    return (1 - high) * _selected(low, values) + high * _selected(low, values)


def _as_angles(bits_per_qubit: int, alpha1: float, alpha2: float | None) -> tuple[float, float]:
    if bits_per_qubit not in _POLAR_ANGLES:
        raise ValueError(
            f"bits_per_qubit must be 2 or 3, got {bits_per_qubit}. For 1, use PhaseEmbedding."
        )
    if alpha2 is None:
        alpha2 = _POLAR_ANGLES[bits_per_qubit]
    elif bits_per_qubit == 2:
        raise ValueError("alpha2 sets the axis of a third bit. Leave it out for bits_per_qubit=2.")
    angles = as_reals(alpha1, "alpha1"), as_reals(alpha2, "alpha2")
    if angles[0].ndim or angles[1].ndim:
        raise ValueError(f"alpha1 and alpha2 must be single angles, got {alpha1} and {alpha2}.")
    azimuth, polar = float(angles[0]), float(angles[1])
    axes = math.sin(polar) * math.cos(azimuth), math.sin(polar) * math.sin(azimuth), math.cos(polar)
    used = zip("XYZ", axes[:bits_per_qubit], strict=False)
    if lost := [name for name, length in used if abs(length) < _SHORTEST_AXIS]:
        raise ValueError(
            f"alpha1={azimuth:g} and alpha2={polar:g} zero the {' and '.join(lost)} component of "
            "the Bloch vector, which loses a bit of each qubit. Choose angles that are not "
            "multiples of pi/2."
        )
    return azimuth, polar
