"""The journal's records of a job and of its counts, and their checks."""

import base64
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._utils.arrays import Bits
from .counts import Counts, Readout, design_effect, tally
from .samplers import PackedPub

Record = dict[str, Any]
_TYPES = {"keys": "<u8", "repeats": "<i8", "outcomes": "u1", "weights": "<i8", "starts": "<i8"}


def encode(array: np.ndarray) -> str:
    """Write an array's entries as text."""
    little = array.astype(array.dtype.newbyteorder("<"))
    return base64.b64encode(zlib.compress(little.tobytes(), 1)).decode()


def array_of(record: Record, name: str) -> np.ndarray:
    """Return one of a record's arrays, flat, whether or not it has been written as text."""
    if isinstance(value := record[name], np.ndarray):
        return value.ravel()
    return np.frombuffer(zlib.decompress(base64.b64decode(value)), _TYPES[name])


def describe_pubs(pubs: Sequence[PackedPub], keys: Sequence[np.ndarray]) -> list[Record]:
    """Return what is needed to read each pub's bits. Only the calibration has no keys."""
    records = [{"qubits": pub.placement.measured.tolist(), "repeats": pub.repeats} for pub in pubs]
    for record, held in zip(records, keys, strict=False):
        record["keys"] = held
    return records


def describe_bits(intent: Record, bits: Sequence[Bits]) -> list[Record]:
    """Return what is kept of each pub's bits."""
    records = []
    for pub, shots in zip(intent["pubs"], bits, strict=True):
        counts = intent["shots"] * array_of(pub, "repeats")
        record: Record = {"design_effect": design_effect(shots, intent["shots"], intent["twirls"])}
        if "keys" in pub:
            record |= zip(("outcomes", "weights", "starts"), tally(shots, counts), strict=True)
        else:
            ones = shots.reshape(len(shots), len(counts), -1).mean(axis=2)
            record["means"] = (1 - 2 * ones.T).tolist()
        records.append(record)
    return records


def read_counts(intent: Record, records: list[Record]) -> Iterator[tuple[list[int], Counts]]:
    """Yield the keys and counts of each pub. Compiled code reads them, so all sizes are checked."""
    pairs, readout = list(zip(intent["pubs"], records, strict=True)), None
    if "keys" not in pairs[-1][0]:
        pub, record = pairs.pop()
        qubits, means = np.ravel(pub["qubits"]), np.array(record["means"], float, ndmin=2)
        shots = intent["shots"] * array_of(pub, "repeats")[0] / _design_effect(record)
        _check(means.shape in ((1, len(qubits)), (2, len(qubits))) and (abs(means) <= 1).all())
        readout = Readout(qubits, means, float(shots), intent["tag"])
    for pub, record in pairs:
        measured, keys = np.array(pub["qubits"], np.int64), array_of(pub, "keys")
        weights, starts = array_of(record, "weights"), array_of(record, "starts")
        _check(measured.ndim == 2 and (readout is None or np.isin(measured, readout.qubits).all()))
        _check(len(starts) == len(keys) + 1 and (np.diff(starts) > 0).all() and weights.min() > 0)
        _check(starts[0] == 0 and starts[-1] == len(weights))
        outcomes = array_of(record, "outcomes").reshape(len(weights), -(-measured.shape[1] // 8))
        yield (
            keys.tolist(),
            Counts(outcomes, weights, starts, measured, readout, _design_effect(record)),
        )


def _design_effect(record: Record) -> float:
    _check(1 <= record["design_effect"] < np.inf)
    return float(record["design_effect"])


def _check(is_sound: Any) -> None:
    if not is_sound:
        raise ValueError("its arrays do not match")
