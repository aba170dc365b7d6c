"""Circuits that equal a given function, with no training."""
