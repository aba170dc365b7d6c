"""Runs the command as ``python -m qiskit_boolean_vqml``."""

from .cli import main

if __name__ == "__main__":
    raise SystemExit(main())
