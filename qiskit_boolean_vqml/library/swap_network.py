"""A trainable network of partial swaps that moves any k qubits of a line to its start."""

import math

import numpy as np
from qiskit.circuit import ParameterExpression, ParameterVector, QuantumCircuit

from .._utils.arrays import Floats
from .._utils.checks import as_count


class SwapNetwork(QuantumCircuit):
    r"""``k (n - k)`` partial swaps ``exp(-i beta SWAP / 2)`` between neighbours, up to a phase.

    A gate is the identity at ``beta = 0`` and a swap at ``beta = pi``, and these two settings
    bring any k qubits, in order, to positions ``0..k-1``. Parameter j belongs to the gate on
    ``swap_pairs(num_qubits, k)[j]``. Each gate is written with three CX gates, where the
    transpiler makes five or six of unbound RXX, RYY and RZZ gates.

    .. math:: U(\beta) = \prod_j \exp(-i \beta_j \mathrm{SWAP}_j / 2)

    Args:
        num_qubits: The length n of the line.
        k: The number of qubits to select, from 1 to n.
        parameter_prefix: The name of the parameter vector.

    Raises:
        ValueError: Unless k is from 1 to n.

    Example:
        >>> network = SwapNetwork(5, 2)
        >>> network.num_parameters, network.count_ops()["cx"]
        (6, 18)
    """

    def __init__(self, num_qubits: int, k: int, *, parameter_prefix: str = "β") -> None:
        pairs = swap_pairs(num_qubits, k)
        super().__init__(int(num_qubits), name="SwapNetwork")
        for beta, pair in zip(ParameterVector(parameter_prefix, len(pairs)), pairs, strict=True):
            _append_partial_swap(self, beta, *pair)


def swap_pairs(num_qubits: int, k: int) -> list[tuple[int, int]]:
    """Return the qubits of each gate of ``SwapNetwork(num_qubits, k)``, in order.

    Args:
        num_qubits: The length n of the line.
        k: The number of qubits to select.

    Returns:
        ``k (n - k)`` pairs of neighbours.

    Raises:
        ValueError: Unless k is from 1 to n.

    Example:
        >>> swap_pairs(4, 2)
        [(1, 2), (0, 1), (2, 3), (1, 2)]
    """
    num_qubits, k = as_count(num_qubits, "num_qubits"), as_count(k, "k")
    if k > num_qubits:
        raise ValueError(f"k must be between 1 and num_qubits={num_qubits}, got {k}.")
    return [(i, i + 1) for j in range(k) for i in reversed(range(j, num_qubits - k + j))]


def even_spread_angles(num_qubits: int, k: int) -> Floats:
    r"""Return starting angles at which each qubit is about equally likely to be selected.

    The t-th gate of a pass swaps with probability ``t / (t + 1)``: it carries on the t qubits
    behind it, or takes the one new qubit.

    .. math:: \sin^2(\beta_t / 2) = t / (t + 1)

    Args:
        num_qubits: The length n of the line.
        k: The number of qubits to select.

    Returns:
        One angle for each gate.
    """
    behind = np.arange(len(swap_pairs(num_qubits, k))) % max(num_qubits - k, 1) + 1
    return 2 * np.arcsin(np.sqrt(behind / (behind + 1)))


def _append_partial_swap(
    circuit: QuantumCircuit, beta: ParameterExpression, first: int, second: int
) -> None:
    """Append the equal of ``RXX(beta / 2) RYY(beta / 2) RZZ(beta / 2)``."""
    angle = 0.5 * beta - math.pi / 2
    circuit.rz(-math.pi / 2, second)
    circuit.cx(second, first)
    circuit.rz(angle, first)
    circuit.ry(math.pi / 2 - 0.5 * beta, second)
    circuit.cx(first, second)
    circuit.ry(angle, second)
    circuit.cx(second, first)
    circuit.rz(math.pi / 2, first)
    circuit.global_phase -= math.pi / 4
