"""``boolean-vqml predict``."""

from argparse import Namespace
from typing import Any

import pandas as pd
from qiskit.exceptions import QiskitError

from ..estimators.encoding.encoder import BitEncoder
from ..model_files import load
from .console import check_output, counted, listing, note, suggestion
from .device import check_needs_backend, fake_backend, real_backend, within
from .notation import plain_cells
from .reading import check_header_is_not_data, find_column, match_columns, read_table
from .writing import write_table


def run(arguments: Namespace) -> None:
    """Write a saved model's prediction for each row of a table."""
    check_output(arguments.output, arguments.model, arguments.table)
    check_needs_backend(arguments, "shots", "seconds", "journal")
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

    names = _result_names(model, arguments.probabilities)
    if taken := [name for name in kept if name in names]:  # before any QPU time is spent
        raise ValueError(f"--keep names {listing(taken)}, as the results do. Rename that column.")
    if arguments.backend:
        results = _on_device(model, X, arguments)
    else:
        results = _results(model, X, arguments.probabilities)
    output = pd.concat([kept.reset_index(drop=True), results.set_axis(names, axis=1)], axis=1)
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


def _result_names(model: Any, with_probabilities: bool) -> list[str]:
    if with_probabilities:
        return ["prediction", *(f"probability_{label}" for label in model.classes_)]
    count = 1 if hasattr(model, "classes_") else model.qnn_.num_outputs
    return ["prediction"] if count == 1 else [f"prediction_{index}" for index in range(count)]


def _results(model: Any, X: Any, with_probabilities: bool) -> pd.DataFrame:
    if not with_probabilities:
        return pd.DataFrame(model.predict(X))
    # One run gives both, so that they agree under shot noise too.
    results = pd.DataFrame(chances := model.predict_proba(X))
    results.insert(0, "prediction", model.classes_[chances.argmax(axis=1)])
    return results


def _on_device(model: Any, X: Any, arguments: Namespace) -> pd.DataFrame:
    from ..runtime.modes import runtime_batch

    name, journal = arguments.backend, arguments.journal
    backend = fake_backend(name)
    is_fake = backend is not None
    if backend is None:
        if arguments.seconds is None:
            raise ValueError(
                f"--backend {name!r} is no fake device, so it would spend your QPU time. Pass "
                "--seconds S, the most to spend."
            )
        backend = real_backend(name)
        journal = journal or arguments.model.with_suffix(".journal.jsonl")
    if journal and arguments.output and journal.resolve() == arguments.output.resolve():
        raise ValueError(f"{journal} is the journal and would be overwritten. Choose another name.")
    try:
        with runtime_batch(backend, journal=journal, seed=arguments.seed) as device:
            model, cost = within(model, device, X, arguments.seconds, arguments.shots)
            device.limit_calls(arguments.seconds)
            note(
                f"{'Simulating' if is_fake else 'Running'} {counted(cost.circuits, 'circuit')} and "
                f"{counted(cost.shots, 'shot')} in all on {device.backend.name}, about "
                f"{cost.seconds:.1f} QPU seconds." + (f" The journal is {journal}." * bool(journal))
            )
            results = _results(model, X, arguments.probabilities)
            if not is_fake:
                note(f"This run used {device.usage.seconds:.1f} QPU seconds.")
            return results
    except (RuntimeError, QiskitError) as error:  # such as a budget passed, or a journal in use
        raise ValueError(str(error)) from None
