"""Variational training: optimizers, restarts and stopping."""
