from importlib.util import find_spec

# Collecting doctests imports every module, and PyTorch is an extra.
collect_ignore = [] if find_spec("torch") else ["qiskit_boolean_vqml/networks/torch_module.py"]
