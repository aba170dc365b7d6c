"""From Qiskit circuits and noise models to tapes."""
