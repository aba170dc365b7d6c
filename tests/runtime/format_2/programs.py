"""What release 0.2.0 ran to write the journal beside this file.

``finished.jsonl`` is from `run_all` on the stand-in, and ``finished.json`` is what that returned.
"""

from tests.runtime.format_1 import programs as earlier


def run_all(device):
    qnn, X, weights = earlier.network()
    twin = device.twin()
    return earlier.run_all(device, with_training=False) | {
        "twin": [twin.seed_run(None) % 1000, *qnn.on(twin).forward(X, weights).ravel().tolist()],
        "seed": device.seed_run(None) % 1000,
        "budget": qnn.on(device, shots=3000).forward(X, weights).tolist(),
    }
