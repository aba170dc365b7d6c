"""``boolean-vqml fit``."""

import json
import time
import warnings
from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from ..datasets import tic_tac_toe
from ..estimators.classifier import BooleanClassifier
from ..estimators.encoding.code_fitting import MergedCaseWarning
from ..estimators.encoding.encoder import BitEncoder, UnseenValueWarning
from ..estimators.explanations import explain
from ..estimators.regressor import BooleanRegressor
from .console import check_output, counted, listing, note
from .device import check_needs_backend, expected_score, fake_backend, real_backend, within
from .holdout import Sample, constant_score, forest_score, hold_out
from .notation import distinct_cells, numbers_in, plain_cells
from .reading import check_header_is_not_data, find_column, read_table
from .target import read_target

_TERMS_SHOWN = 5
_MODEL_OPTIONS = ("model", "embedding", "solver", "max_qubits")


def run(arguments: Namespace) -> None:
    """Fit on some rows, score on the others, and save a model if asked."""
    check_output(arguments.output, arguments.table)
    check_needs_backend(arguments, "seconds")
    data, task, target, encoder = _read_problem(arguments)
    is_classification = task == "classification"
    train, test = hold_out(data, is_classification, arguments.test_size, arguments.seed)
    chosen = {name: getattr(arguments, name) for name in _MODEL_OPTIONS}
    model = (BooleanClassifier if is_classification else BooleanRegressor)(
        encoder=encoder,
        estimator=_twin(arguments.backend) if arguments.backend else None,
        seconds=arguments.seconds,
        random_state=arguments.seed,
        **{name: value for name, value in chosen.items() if value},
    )

    if arguments.case_sensitive is False:
        warnings.simplefilter("ignore", MergedCaseWarning)
    # Another fit could react otherwise to noise, so a promise holds only for the first.
    is_refitted = bool(arguments.output) and not (arguments.no_refit or arguments.backend)
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore" if is_refitted else None):  # the refit warns
        model.fit(train.X, train.y, train.weights, train.groups)
    seconds = time.perf_counter() - start
    with warnings.catch_warnings(action="ignore", category=UnseenValueWarning):
        score, on_device = model.on(None).score(test.X, test.y, test.weights), {}
        if arguments.backend:
            twin, cost = within(model, model.estimator, test.X, arguments.seconds)
            on_device = {
                "backend": arguments.backend,
                "device_score": expected_score(twin, test.X, test.y, test.weights, arguments.seed),
                "device_seconds": cost.seconds,
            }
        baseline = forest_score(model.encoder_, train, test, is_classification, arguments.seed)
    if is_refitted:
        model = clone(model).fit(data.X, data.y, data.weights, data.groups)
    if arguments.output:
        model.save(arguments.output)

    _note_misleading_numbers(data.X, model.encoder_)
    terms, terms_as_text = _strongest_terms(model.on(None))
    column_bits = model.encoder_.column_bits_
    report = {
        "task": task,
        "target": target,
        "classes": model.classes_.tolist() if is_classification else None,
        "rows": len(data.y),
        "train_rows": int(train.counts.sum()),
        "test_rows": int(test.counts.sum()),
        "group": arguments.group,
        "weight": arguments.weight,
        "columns": data.X.shape[1],
        "unused_columns": data.X.columns[[not bits for bits in column_bits]].tolist(),
        "bits": sum(map(len, column_bits)),
        "metric": "accuracy" if is_classification else "r2",
        "score": float(score),
        **on_device,
        "baseline": "random forest",
        "baseline_score": baseline,
        "constant_score": constant_score(train, test, is_classification),
        "fit_seconds": round(seconds, 3),
        "seed": arguments.seed,
        "qubits": model.qnn_.num_qubits,
        "members": len(model.qnn_.members),
        "weights": model.qnn_.num_weights,
        "model_rows": len(data.y) if is_refitted else int(train.counts.sum()),
        "model_file": arguments.output and str(arguments.output),
        "strongest_terms": terms,
    }
    if arguments.json:
        print(json.dumps(report))
    else:
        print(_as_text(report, is_guessed=not arguments.task), terms_as_text, sep="\n\n")


def _twin(name: str) -> Any:
    from ..runtime.packing_estimator import PackingEstimator

    return PackingEstimator(fake_backend(name) or real_backend(name)).twin()


def _read_problem(arguments: Namespace) -> tuple[Sample, str, str, BitEncoder]:
    if arguments.example:
        table = pd.concat(tic_tac_toe(), axis=1)
    else:
        table = read_table(arguments.table, arguments)
        check_header_is_not_data(table, arguments.table, arguments)
    named = {
        option: [find_column(table, name, f"--{option}") for name in getattr(arguments, option)]
        for option in ("ignore", "categorical", "continuous")
    }
    group, weight, target = (
        (name := getattr(arguments, role)) and find_column(table, name, f"--{role}")
        for role in ("group", "weight", "target")
    )
    roles = [name for name in (group, weight, target) if name]
    if len(set(roles)) < len(roles):
        raise ValueError("--target, --group and --weight must name different columns.")
    inputs = [name for name in table if name not in (*named["ignore"], *roles)]
    if len(inputs) + bool(target) < 2:
        raise ValueError(
            f"Fitting needs a target and at least one more column, but the table has only "
            f"{listing(list(table))}. If it is not split, pass --delimiter."
        )
    target = target or inputs.pop()
    labels = named["categorical"] + [target] * (arguments.task == "classification")
    X = plain_cells(table[[*inputs, target, *filter(None, [weight])]], arguments, labels)
    is_kept = (X[target] != "").to_numpy()
    if not is_kept.any():
        raise ValueError(f"The target {target!r} is empty. Choose another with --target NAME.")
    if not is_kept.all():
        rows = table.index[~is_kept].tolist()
        note(f"Left out the data rows in which {target!r} is empty: {listing(rows, 5)}.")
        X = X[is_kept]
    weights = groups = None
    if weight:
        weights = numbers_in(X[weight])
        is_valid = np.isfinite(weights) & (weights >= 0) & weights.any()
        _check_cells(X.pop(weight), is_valid, "--weight needs numbers from 0 up, and not all 0")
        X, weights = X[weights > 0], weights[weights > 0]
    if group:
        groups, cells = distinct_cells(table[group][X.index], arguments)
        _check_cells(table[group][X.index], cells[groups] != "", "--group needs a label")
    task, y = read_target(table[target][X.index], X.pop(target), arguments)
    encoder = BitEncoder(
        categorical=[name for name in named["categorical"] if name in X],
        continuous=[name for name in named["continuous"] if name in X],
        case_sensitive=arguments.case_sensitive,
    )
    return Sample(X, y, weights, groups, np.ones(len(y), dtype=np.int64)), task, target, encoder


def _check_cells(column: pd.Series, is_valid: np.ndarray, rule: str) -> None:
    if not is_valid.all():
        row = column.index[is_valid.argmin()]
        raise ValueError(f"{column.name!r} has {column[row]!r} in data row {row}, but {rule}.")


def _note_misleading_numbers(X: pd.DataFrame, encoder: BitEncoder) -> None:
    for name, code in zip(X.columns[list(encoder.code_columns_)], encoder.codes_, strict=True):
        if code.scale and (words := [word for word in code.categories if word is not None]):
            note(f"Column {name!r} is ordered, but has {listing(words, 3)}, read as categories.")
        if code.thresholds and (np.diff(numbers_in(X[name].head(1000))) == 1).mean() > 0.9:
            note(
                f"Column {name!r} counts the rows. If the table is sorted, it gives the target "
                f"away and both scores are too high; --ignore {name!r} leaves it out."
            )


def _strongest_terms(model: Any) -> tuple[list[dict[str, Any]], str]:
    """Return the strongest effects as values and as text; a fit is reported even without them."""
    try:
        explanation = explain(model)
    except ValueError as error:
        return [], f"Strongest terms: not listed. {error}"
    effects = explanation.stable.effects[:_TERMS_SHOWN]
    text = explanation.describe("Strongest terms", effects)
    return [effect.to_dict() for effect in effects], text


def _as_text(report: dict[str, Any], is_guessed: bool) -> str:
    classes, unused = report["classes"], report["unused_columns"]
    task = f"{report['task']} of {report['target']!r}"
    task += f" into {listing(classes)}" if classes else ""
    task += " (guessed; change it with --task)" if is_guessed else ""
    rows, columns, bits, members, qubits, weights = (
        counted(report[f"{noun}s"], noun)
        for noun in ("row", "column", "bit", "member", "qubit", "weight")
    )
    data = f"{rows}; {columns} as {bits}"
    data += f"; not used by the model: {listing(unused)}" if unused else ""
    data += "".join(f"; {key}s: {report[key]!r}" for key in ("group", "weight") if report[key])
    is_refitted = report["model_rows"] == report["rows"]
    trained_on = f"all {rows}" if is_refitted else counted(report["train_rows"], "row")
    on_device = []
    if "backend" in report:
        on_device.append(
            f"{report['device_score']:7.3f}  quantum model, expected on {report['backend']}, for "
            f"{report['device_seconds']:.1f} QPU seconds"
        )
    return "\n".join(
        [
            f"Task     {task}",
            f"Data     {data}",
            f"Model    {members}, at most {qubits} wide, {weights}; trained on {trained_on}",
            f"Saved    {report['model_file'] or 'no; pass --output MODEL'}",
            "",
            f"{'Accuracy' if classes else 'R2'} on {report['test_rows']:,} held-out rows, after "
            f"training on the other {report['train_rows']:,} (seed {report['seed']})",
            f"{report['score']:7.3f}  quantum model, exact simulation",
            *on_device,
            f"{report['baseline_score']:7.3f}  random forest",
            f"{report['constant_score']:7.3f}  always the "
            + ("commonest class" if classes else "mean"),
        ]
    )
