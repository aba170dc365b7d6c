"""Checks, limits, bits and numba plumbing that every layer shares."""
