"""The ansatz that models use unless they are given another."""

from qiskit.circuit import QuantumCircuit
from qiskit.circuit.library import efficient_su2

from .._utils.checks import as_count


def default_ansatz(
    num_qubits: int, reps: int = 2, *, parameter_prefix: str = "θ"
) -> QuantumCircuit:
    """Return layers of RZ and RY with a line of CX gates between them.

    Each layer ends in RY, because a last RZ would not change a diagonal observable.

    Args:
        num_qubits: The width. One qubit gets one layer, which reaches every axis.
        reps: The number of CX lines. There are ``2 * num_qubits * (reps + 1)`` parameters.
        parameter_prefix: The name of the parameter vector.

    Returns:
        The circuit, whose parameters are in the order of its gates.

    Example:
        >>> default_ansatz(3, reps=1).num_parameters
        12
    """
    num_qubits, reps = as_count(num_qubits, "num_qubits"), as_count(reps, "reps", 0)
    return efficient_su2(
        num_qubits,
        su2_gates=["rz", "ry"],
        entanglement="linear",
        reps=reps if num_qubits > 1 else 0,
        parameter_prefix=parameter_prefix,
        name="Ansatz",
    )
