"""Variational quantum machine learning on Boolean and categorical data."""

import lazy_loader

# Qiskit imports every layout plugin on any transpile, so the names in __init__.pyi load on demand.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
