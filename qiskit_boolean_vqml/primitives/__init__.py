"""Estimator V2 implementations and Runtime helpers."""
