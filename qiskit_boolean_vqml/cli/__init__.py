"""The command ``boolean-vqml``."""

from .program import main

__all__ = ["main"]
