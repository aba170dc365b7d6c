"""Fidelity kernels."""
