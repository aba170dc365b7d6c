"""QNNs as data. Members that differ only in their columns share one entry."""

import json
from typing import Any

import numpy as np
from qiskit.circuit import Parameter, ParameterVector
from qiskit.quantum_info import SparsePauliOp

from .._utils.checks import as_count
from .._utils.paulis import parse_labels, pauli_labels, pauli_list
from ..networks.base import QNN
from ..networks.ensemble import EnsembleQNN
from ..networks.junta import JuntaQNN
from ..networks.linear import LinearQNN
from ..networks.member import Member
from ..networks.observables import TrainableObservable
from .stored_circuits import load_circuit, store_circuit

_MAX_SIZES = {"num_qubits": 100_000, "num_outputs": 100_000, "num_inputs": 10_000_000}


def store_qnn(qnn: QNN) -> dict[str, Any]:
    """Return a QNN's circuits, observables and wiring as JSON."""
    indices: dict[object, int] = {}
    kinds: dict[str, tuple[int, dict[str, Any]]] = {}
    members = []
    for member in qnn.members:
        if (model := member.measured) not in indices:
            kind = _store_kind(member)
            indices[model], _ = kinds.setdefault(json.dumps(kind), (len(kinds), kind))
        members.append({"kind": indices[model], "bits": member.bits, "outputs": member.outputs})
    return {
        "is_ensemble": not isinstance(qnn, LinearQNN),
        "num_inputs": qnn.num_inputs,
        "num_outputs": qnn.num_outputs,
        "kinds": [kind for _, kind in kinds.values()],
        "members": members,
    }


def load_qnn(stored: dict[str, Any]) -> QNN:
    """Return the QNN that :func:`store_qnn` wrote."""
    kinds = dict(enumerate(map(_load_kind, stored["kinds"])))
    members = [
        kinds[member["kind"]].with_bits(tuple(member["bits"]), _size(stored, "num_inputs"))
        for member in stored["members"]
    ]
    if not stored["is_ensemble"]:
        (only,) = members
        return only
    outputs = [member["outputs"] for member in stored["members"]]
    return EnsembleQNN(members, outputs=outputs, num_outputs=_size(stored, "num_outputs"))


def _store_kind(member: Member) -> dict[str, Any]:
    model, ansatz = member.measured, member.ansatz
    parameters = (*model.inputs, *model.angles)
    renamed = map(Parameter, _file_names(len(model.inputs), len(model.angles)))
    names = dict(zip(parameters, renamed, strict=True))
    return {
        "num_qubits": model.circuit.num_qubits,
        "num_bits": len(model.inputs),
        "real_inputs": sorted(model.real_inputs),
        "input_gradients": member.input_gradients,
        "num_angles": len(model.angles),
        "num_outputs": model.num_outputs,
        "embedding": store_circuit(member.embedding, names),
        "ansatz": None if ansatz is None else store_circuit(ansatz, names),
        "paulis": pauli_labels(model.letters),
        "coefficients": None if member.coefficients is None else member.coefficients.tolist(),
        "selects": member.k if isinstance(member, JuntaQNN) else None,
    }


def _load_kind(stored: dict[str, Any]) -> LinearQNN:
    counts = [_size(stored, key) for key in ("num_qubits", "num_bits", "num_angles")]
    num_qubits, num_bits, num_angles = counts
    # Each parameter is named in some gate, so a count beyond the text's length is no real one.
    if num_bits + num_angles > len(str(stored)):
        raise ValueError(f"a circuit cannot have the sizes {counts}")
    inputs, angles = ParameterVector("x", num_bits), ParameterVector("θ", num_angles)
    parameters = dict(zip(_file_names(num_bits, num_angles), (*inputs, *angles), strict=True))
    embedding, ansatz = (
        None if stored[part] is None else load_circuit(stored[part], num_qubits, parameters)
        for part in ("embedding", "ansatz")
    )
    paulis = pauli_list(parse_labels(stored["paulis"], num_qubits))
    observables: TrainableObservable | list[SparsePauliOp]
    if stored["coefficients"] is None:
        observables = TrainableObservable(paulis, _size(stored, "num_outputs"))
    else:
        observables = [
            SparsePauliOp(paulis, row) for row in np.array(stored["coefficients"], float)
        ]

    # The gates come from the file, not from a constructor whose circuits a release may change.
    qnn = object.__new__(LinearQNN if stored["selects"] is None else JuntaQNN)
    LinearQNN.__init__(
        qnn,
        embedding,
        ansatz,
        observables,
        input_params=inputs,
        real_params=[inputs[as_count(i, "an input", 0)] for i in stored.get("real_inputs", ())],
        weight_params=angles,
        input_gradients=bool(stored.get("input_gradients")),
    )
    if isinstance(qnn, JuntaQNN):
        qnn.k = as_count(stored["selects"], "selects")
        if qnn.k > num_qubits or qnn.num_swaps > num_angles:
            raise ValueError(f"a circuit of the sizes {counts} cannot select {qnn.k:,} qubits")
    return qnn


def _size(stored: dict[str, Any], key: str) -> int:
    size = as_count(stored[key], key, 0)
    if size > _MAX_SIZES.get(key, size):
        raise ValueError(f"{key} is {size:,}, and the limit is {_MAX_SIZES[key]:,}")
    return size


def _file_names(num_bits: int, num_angles: int) -> list[str]:
    return [f"x{i}" for i in range(num_bits)] + [f"w{i}" for i in range(num_angles)]
