"""Circuits and QNNs as data, and files that are written whole or not at all."""
