"""Running on devices: packing, costs, the journal and Qiskit Runtime."""
