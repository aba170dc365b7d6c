"""Quantum neural networks, their evaluators and kernels."""
