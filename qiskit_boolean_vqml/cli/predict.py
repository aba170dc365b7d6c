"""``boolean-vqml predict``."""

import re
from argparse import Namespace
from typing import Any

import pandas as pd

from ..estimators.encoding.encoder import BitEncoder
from ..model_files import load
from .console import check_output, counted, listing, note, suggestion
from .notation import plain_cells
from .reading import check_header_is_not_data, find_column, match_columns, read_table
from .writing import write_table

_DEFAULT_SHOTS = 4096


def run(arguments: Namespace) -> None:
    """Write a saved model's prediction for each row of a table."""
    check_output(arguments.output, arguments.model, arguments.table)
    if arguments.shots and not arguments.backend:
        raise ValueError("--shots needs --backend NAME; without it the result is exact.")
    model = load(arguments.model)
    if not hasattr(model, "predict"):
        raise ValueError(
            f"{arguments.model} holds no classifier or regressor. Open it in Python with load()."
        )
    if arguments.probabilities and not hasattr(model, "classes_"):
        raise ValueError(
            f"--probabilities needs a classifier, and {arguments.model} is a regressor."
        )
    table = read_table(arguments.table, arguments)
    kept = table[[find_column(table, name, "--keep") for name in dict.fromkeys(arguments.keep)]]
    X = _inputs(table, model.encoder_, arguments)

    if arguments.backend:
        model = model.on(device := _fake_device(arguments))
        cost = device.plan(model.qnn_.pubs(model.encode(X), model.weights_))
        circuits, shots = counted(cost.circuits, "circuit"), counted(cost.shots, "shot")
        note(f"Simulating {circuits} and {shots} in all on {device.backend.name}.")
    results = _results(model, X, arguments.probabilities)
    if taken := [name for name in kept if name in results]:
        raise ValueError(f"--keep names {listing(taken)}, as the results do. Rename that column.")
    output = pd.concat([kept.reset_index(drop=True), results], axis=1)
    write_table(output, arguments.output, arguments.raw)


def _inputs(table: pd.DataFrame, encoder: BitEncoder, arguments: Namespace) -> Any:
    """Return the model's columns in its order. Those that give no bits may be absent."""
    names, has_names = encoder.column_names_, hasattr(encoder, "feature_names_in_")
    found = match_columns(table, names)
    if not any(found) and (arguments.header is False or not has_names):
        check_header_is_not_data(table, arguments.table, arguments)
        if table.shape[1] != len(names):
            raise ValueError(
                f"Without names, columns are matched by position, so {arguments.table} must have "
                f"the model's {len(names)} and no more, got {table.shape[1]}."
            )
        note("Columns are matched by position, as the model or the table has no names.")
        found = list(table.columns)
    triples = list(zip(names, found, encoder.column_bits_, strict=True))
    if absent := [name for name, column, bits in triples if column is None and bits]:
        raise ValueError(
            f"{arguments.table} lacks the model's columns {listing(absent)}; it has "
            f"{listing(list(table))}.{suggestion(absent[0], set(table) - set(found))}"
            + ("" if any(found) else " See --delimiter, --skip-rows and --no-header.")
        )
    used = pd.DataFrame(
        {name: table[column] if bits else "" for name, column, bits in triples},
        index=table.index,
    )
    labels = [
        name
        for name, code in zip(encoder.code_names_, encoder.codes_, strict=True)
        if not code.scale and any(isinstance(level, str) for level in code.categories)
    ]
    X = plain_cells(used, arguments, labels)
    return X if has_names else X.to_numpy()


def _results(model: Any, X: Any, with_probabilities: bool) -> pd.DataFrame:
    if with_probabilities:
        # One run gives both, so that they agree under shot noise too.
        chances = model.predict_proba(X)
        results = pd.DataFrame(chances, columns=[f"probability_{c}" for c in model.classes_])
        results.insert(0, "prediction", model.classes_[chances.argmax(axis=1)])
        return results
    results = pd.DataFrame(model.predict(X))
    count = results.shape[1]
    names = ["prediction"] if count == 1 else [f"prediction_{i}" for i in range(count)]
    return results.set_axis(names, axis=1)


def _fake_device(arguments: Namespace) -> Any:
    from qiskit_ibm_runtime import fake_provider

    from ..runtime.packing_estimator import PackingEstimator

    devices = {
        device.backend_name: device
        for device in vars(fake_provider).values()
        if isinstance(getattr(device, "backend_name", None), str)
    }
    name = "fake_" + re.sub(r"^fake_?|v2$", "", arguments.backend.lower())
    if name not in devices:
        raise ValueError(
            f"--backend must name a fake device, got {arguments.backend!r}."
            f"{suggestion(name, devices)} They are {', '.join(sorted(devices))}. "
            "Real devices are reached from Python, with runtime_batch."
        )
    # Runtime rounds 1 / precision**2 up.
    precision = ((arguments.shots or _DEFAULT_SHOTS) - 0.5) ** -0.5
    return PackingEstimator(devices[name](), precision=precision, seed=arguments.seed)
