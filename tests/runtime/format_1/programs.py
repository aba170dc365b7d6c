"""What release 0.1.0 ran to write the journals beside this file.

``finished.jsonl`` is from `run_all` on FakeManilaV2, and ``finished.json`` is what that returned.
``queued.zip`` has a journal and the stand-in's folder after Ctrl-C during a prediction.
"""

from pathlib import Path

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit

from qiskit_boolean_vqml import (
    EnsembleQNN,
    LinearQNN,
    PhaseEmbedding,
    TrainableObservable,
    load,
    measured_spectrum,
    train,
)


def network():
    ansatz = QuantumCircuit(2)
    ansatz.ry(Parameter("w"), 0)
    ansatz.cx(0, 1)
    member = LinearQNN(PhaseEmbedding(2), ansatz, TrainableObservable(["II", "IZ", "ZI", "XX"]))
    qnn = EnsembleQNN([member.with_bits(bits) for bits in ([0, 1], [1, 2])])
    return qnn, [[0, 0, 1], [1, 0, 1]], np.linspace(0.2, 1, qnn.num_weights)


def run_all(device, with_training=True):
    qnn, X, weights = network()
    placed, model = qnn.on(device), load(Path(__file__).with_name("model.json"))
    values, errors = placed.forward(X, weights, return_std=True)
    found = {
        "values": values.tolist(),
        "errors": errors.tolist(),
        "forward": [placed.forward(X, weights).tolist() for _ in range(2)],
        "gradient": placed.backward(X, weights)[1].tolist(),
        "spectrum": measured_spectrum(placed, weights).spectrum.to_arrays()[1].tolist(),
        "prediction": model.on(device).predict([[0, 1], [1, 1]]).tolist(),
    }
    if with_training:
        found["training"] = train(placed, X, [0.5, -0.5], max_iter=1).weights.tolist()
    return found
