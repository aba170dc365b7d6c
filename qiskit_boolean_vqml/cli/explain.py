"""``boolean-vqml explain``."""

import json
from argparse import Namespace
from pathlib import Path

from ..estimators.effects import Explanation
from ..estimators.explanations import explain
from ..model_files import load
from .console import check_output


def run(arguments: Namespace) -> None:
    """Print a saved model's effects, and draw them if asked."""
    check_output(arguments.plot, arguments.model)
    model = load(arguments.model)
    if isinstance(model, tuple):
        qnn, weights = model
        if qnn.num_outputs > 1:
            raise ValueError(
                f"{arguments.model} holds a bare QNN with {qnn.num_outputs} outputs. Explain each "
                "in Python, with explain(qnn.spectrum(weights, output=i))."
            )
        model = qnn.spectrum(weights, max_degree=arguments.max_degree)
    elif not hasattr(model, "qnn_"):
        raise ValueError(f"{arguments.model} holds only an encoder, which has no effects.")
    explanation = explain(model, max_degree=arguments.max_degree)
    if arguments.plot:
        _draw(explanation, arguments.plot, arguments.top)
    top = arguments.top
    if arguments.json:
        print(json.dumps(explanation.to_dict(top), default=str))  # classes can be dates
    else:
        print(explanation.summary(top))


def _draw(explanation: Explanation, path: Path, top: int) -> None:
    from matplotlib.figure import Figure

    from ..visualization import plot_influences, plot_interactions

    figure = Figure(
        figsize=(12, max(5, 0.25 * min(top, len(explanation.columns)))), layout="constrained"
    )
    left, right = figure.subplots(1, 2)
    plot_influences(explanation, top=top, ax=left)
    plot_interactions(explanation, top=top, ax=right)
    figure.savefig(path, dpi=150)
