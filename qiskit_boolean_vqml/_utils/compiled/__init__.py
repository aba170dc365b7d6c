"""What numba code shares: how it is compiled, its SIMD type and its threads."""
