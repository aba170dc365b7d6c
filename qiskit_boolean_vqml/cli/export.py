"""``boolean-vqml export``."""

import io
import json
from argparse import Namespace
from dataclasses import asdict
from typing import Any

import numpy as np
from qiskit import QuantumCircuit, qasm3, qpy
from qiskit.circuit import Parameter

from .._utils.arrays import Floats
from .._utils.circuits import flattened
from .._utils.paulis import pauli_labels
from ..io.atomic import replace_file
from ..model_files import load
from ..networks.base import QNN
from ..networks.member import MeasuredCircuit
from .console import check_output, counted, listing, note


def run(arguments: Namespace) -> None:
    """Write each distinct trained circuit, and what to measure on it."""
    folder = arguments.output or arguments.model.with_name(f"{arguments.model.stem}_circuits")
    model = load(arguments.model)
    if not isinstance(model, tuple) and not hasattr(model, "qnn_"):
        raise ValueError(f"{arguments.model} holds only an encoder, which has no circuits.")
    if folder.exists() and any(folder.iterdir()) and not arguments.force:
        raise ValueError(f"{folder} is not empty. Choose another with --output, or pass --force.")
    circuits, description = _describe(model)

    files = {"observables.json": json.dumps(description, indent=1, default=str).encode()}
    if arguments.format != "qasm3":
        qpy.dump(circuits, buffer := io.BytesIO())
        files["circuits.qpy"] = buffer.getvalue()
    if arguments.format != "qpy":
        files |= {f"{circuit.name}.qasm": qasm3.dumps(circuit).encode() for circuit in circuits}
    folder.mkdir(parents=True, exist_ok=True)
    for name in files:
        check_output(folder / name, arguments.model)
    for name, content in files.items():
        replace_file(folder / name, content)
    earlier = (*folder.glob("circuits.qpy"), *folder.glob("circuit_*.qasm"))
    if stale := sorted(file.name for file in earlier if file.name not in files):
        note(f"These files are left from an earlier export, not this model's: {listing(stale)}.")
    print(
        f"Wrote {counted(len(circuits), 'distinct circuit')}, and the observables of "
        f"{counted(len(description['members']), 'member')}, to {folder}"
    )


def _describe(model: Any) -> tuple[list[QuantumCircuit], dict[str, Any]]:
    if isinstance(model, tuple):
        qnn, weights = model
        scale, offset = np.ones(qnn.num_outputs), np.zeros(qnn.num_outputs)
        bits, classes = [f"x{bit}" for bit in range(qnn.num_inputs)], None
    else:
        qnn, weights = model.qnn_, model.weights_
        scale, offset = model.output_scale_, model.output_offset_
        bits = model.encoder_.get_feature_names_out().tolist() or ["always 0"]
        classes = model.classes_.tolist() if hasattr(model, "classes_") else None
    circuits, members = _members(qnn, weights, scale)
    return circuits, {
        "bits": bits,
        **({"scalings": scalings} if (scalings := _scalings(model)) else {}),
        "classes": classes,
        "offset": offset.tolist(),
        "link": asdict(link) if (link := getattr(model, "link_", None)) else None,
        "members": members,
    }


def _scalings(model: Any) -> dict[str, Any]:
    """Return how each real column becomes its input."""
    if isinstance(model, tuple):
        return {}
    named = zip(model.encoder_.code_names_, model.encoder_.codes_, strict=True)
    return {name: asdict(code.scaling) for name, code in named if code.scaling}


def _members(qnn: QNN, weights: Floats, scale: Floats) -> tuple[list[QuantumCircuit], list[Any]]:
    circuits: list[QuantumCircuit] = []
    indices: dict[tuple[MeasuredCircuit, bytes], int] = {}
    members = []
    for member in qnn.members:
        model, bits, outputs = member.measured, member.bits, member.outputs
        angles, trained = np.split(weights[member.weight_slice], [len(model.angles)])
        matrix = trained if member.coefficients is None else member.coefficients
        position = indices.setdefault((model, angles.tobytes()), len(circuits))
        if position == len(circuits):
            circuits.append(_trained_circuit(model, angles, f"circuit_{position}"))
        labels = pauli_labels(model.letters)
        observables = []
        for output, row in zip(outputs, matrix.reshape(len(outputs), -1), strict=True):
            terms: dict[str, float] = {}
            for index in np.flatnonzero(row):
                terms[labels[index]] = terms.get(labels[index], 0.0) + row[index] * scale[output]
            if terms:
                observables.append({"output": output, "paulis": terms})
        members.append({"circuit": position, "bits": list(bits), "observables": observables})
    return circuits, members


def _trained_circuit(model: MeasuredCircuit, angles: Floats, name: str) -> QuantumCircuit:
    # OpenQASM 3 renames x[10] so that it sorts before x[1]; padded names keep their order.
    digits = len(str(len(model.inputs) - 1))
    values = {bit: Parameter(f"b{i:0{digits}}") for i, bit in enumerate(model.inputs)}
    circuit = flattened(model.circuit).assign_parameters(
        values | dict(zip(model.angles, angles, strict=True))
    )
    circuit.name = name
    return circuit
