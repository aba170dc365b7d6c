"""The phase and QRAC embeddings of a row of bits."""

import math
from collections.abc import Sequence

from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit

from .._utils.checks import as_choice, as_count, as_reals
from ..fourier.covering import BITS_PER_QUBIT

# These angles give the three bits of a qubit equally long axes.
ALPHA1 = math.pi / 4
ALPHA2 = math.acos(1 / math.sqrt(3))
_SHORTEST_AXIS = 1e-8


class PhaseEmbedding(QuantumCircuit):
    """One bit per qubit: qubit i is ``RZ(pi x[i]) H |0>``, so that ``<X_i> = (-1)^x[i]``.

    Every function of the bits is an expectation value in this state.

    Args:
        num_bits: The number of bits, which is also the number of qubits and of parameters.
        parameter_prefix: The name of the parameter vector.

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
        append_phase_upload(self, ParameterVector(parameter_prefix, num_bits).params)


class QRACEmbedding(QuantumCircuit):
    """Three bits per qubit, as the signs of its Bloch vector (a quantum random access code).

    Qubit q holds bits ``x, y, z = 3q, 3q + 1, 3q + 2``, and missing bits are 0. Its Bloch vector
    is ``((-1)^x sin(alpha2) cos(alpha1), (-1)^y sin(alpha2) sin(alpha1), (-1)^z cos(alpha2))``.
    A model reaches exactly the Fourier terms with at most one bit in each triple.

    Args:
        num_bits: The number of bits and of parameters. There are ``ceil(num_bits / 3)`` qubits.
        alpha1: The azimuth of the state for bits 000.
        alpha2: Its polar angle. The defaults make all three axes ``1 / sqrt(3)`` long.
        parameter_prefix: The name of the parameter vector.

    Raises:
        ValueError: If the angles give the axis of some bit no length, which would lose that bit.

    Example:
        >>> embedding = QRACEmbedding(7)
        >>> embedding.num_qubits, embedding.num_parameters
        (3, 7)
    """

    def __init__(
        self,
        num_bits: int,
        *,
        alpha1: float = ALPHA1,
        alpha2: float = ALPHA2,
        parameter_prefix: str = "x",
    ) -> None:
        num_bits = as_count(num_bits, "num_bits")
        super().__init__(-(-num_bits // 3), name="QRACEmbedding")
        append_qrac_upload(
            self, ParameterVector(parameter_prefix, num_bits).params, *_as_angles(alpha1, alpha2)
        )


def make_embedding(kind: str, num_bits: int) -> QuantumCircuit:
    """Return the ``"phase"`` or ``"qrac"`` embedding of ``num_bits`` bits."""
    is_phase = as_choice(kind, "embedding", BITS_PER_QUBIT) == "phase"
    return PhaseEmbedding(num_bits) if is_phase else QRACEmbedding(num_bits)


def append_phase_upload(circuit: QuantumCircuit, bits: Sequence[Parameter]) -> None:
    """Apply ``Z^bits[i]``, up to a phase, to each qubit i."""
    for qubit, bit in enumerate(bits):
        circuit.rz(math.pi * bit, qubit)


def append_qrac_upload(
    circuit: QuantumCircuit,
    bits: Sequence[Parameter],
    alpha1: float = ALPHA1,
    alpha2: float = ALPHA2,
) -> None:
    """Apply the two rotations of each triple of ``bits`` to its qubit."""
    for qubit, start in enumerate(range(0, len(bits), 3)):
        x, *rest = bits[start : start + 3]
        azimuth = alpha1 + (math.pi - 2 * alpha1) * x
        circuit.ry(alpha2 + (math.pi - 2 * alpha2) * rest[1] if len(rest) > 1 else alpha2, qubit)
        circuit.rz((1 - 2 * rest[0]) * azimuth if rest else azimuth, qubit)


def _as_angles(alpha1: float, alpha2: float) -> tuple[float, float]:
    angles = as_reals(alpha1, "alpha1"), as_reals(alpha2, "alpha2")
    if angles[0].ndim or angles[1].ndim:
        raise ValueError(f"alpha1 and alpha2 must be single angles, got {alpha1} and {alpha2}.")
    azimuth, polar = float(angles[0]), float(angles[1])
    axes = math.sin(polar) * math.cos(azimuth), math.sin(polar) * math.sin(azimuth), math.cos(polar)
    lost = [name for name, axis in zip("XYZ", axes, strict=True) if abs(axis) < _SHORTEST_AXIS]
    if lost:
        raise ValueError(
            f"alpha1={azimuth:g} and alpha2={polar:g} zero the {' and '.join(lost)} component of "
            "the Bloch vector, which loses a bit of each triple. Choose angles that are not "
            "multiples of pi/2."
        )
    return azimuth, polar
