"""Circuits that other simulators would take, but give another meaning."""

from typing import Any

from qiskit.circuit import QuantumCircuit
from qiskit.primitives import StatevectorEstimator

from .._utils.circuits import flatten
from ..engine.frontend.reader import read_circuit


def check_same_meaning(estimator: Any, circuit: QuantumCircuit, sent: QuantumCircuit) -> None:
    """Refuse to send an exact simulator what it would sample, or run without its noise."""
    before, after = ({gate.name for gate in flatten(form)} for form in (circuit, sent))
    if before == after and "reset" not in after:
        return
    from qiskit_aer.primitives import EstimatorV2 as AerEstimator

    keeps_pure_states, noisy = isinstance(estimator, StatevectorEstimator), set()
    if isinstance(estimator, AerEstimator):
        options = estimator.options.backend_options
        keeps_pure_states = options.get("method") != "density_matrix"
        noisy = set(getattr(options.get("noise_model"), "noise_instructions", ()))
    if lost := sorted(noisy & before - after):
        raise ValueError(
            f"Aer's estimator cannot be given the gates {lost}, and their parts would miss their "
            "errors. Use FastEstimator(noise_model=...), or a pass_manager."
        )
    if keeps_pure_states and "reset" in after and read_circuit(sent, sent.parameters).has_channels:
        raise ValueError(
            "The circuit resets a qubit that is in use, and this estimator would draw an outcome "
            "at random. Use the engine, or Aer with method='density_matrix'."
        )
