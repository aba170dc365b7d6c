from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from qiskit import QuantumCircuit, transpile
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import CouplingMap, Target

from qiskit_boolean_vqml import FourierSpectrum
from qiskit_boolean_vqml import visualization as plots
from qiskit_boolean_vqml.estimators.explanations import explain

SPECTRUM = FourierSpectrum(3, {(0,): 1.0, (1, 2): -2.0})
NAMES = [r"cost $\oops{$", "_hidden", "50% & $5 or $6"]


@pytest.fixture
def ax():
    return Figure().subplots()


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def widths(ax):
    return [[bar.get_width() for bar in bars] for bars in ax.containers]


def test_the_spectrum_stands_beside_its_target(ax):
    target = FourierSpectrum(3, {(0,): 0.5, (): 3.0, (1,): 0.1})
    assert plots.plot_spectrum(SPECTRUM, target, top=3, ax=ax) is ax
    assert labels(ax) == ["constant", "x1 · x2", "x0"]
    assert widths(ax) == [[0, -2, 1], [3, 0, 0.5]]


def test_influences_are_split_into_main_effects_and_interactions(ax):
    assert plots.plot_influences(SPECTRUM, ax=ax) is ax
    assert labels(ax) == ["x1", "x2", "x0"]
    np.testing.assert_allclose(widths(ax), [[0, 0, 0.2], [0.8, 0.8, 0]])


def test_interactions_show_the_columns_that_interact(ax):
    assert plots.plot_interactions(SPECTRUM, top=2, ax=ax) is ax
    assert labels(ax) == ["x1", "x2"]
    np.testing.assert_allclose(ax.images[0].get_array(), [[0, 0.8], [0.8, 0]])


def test_names_stay_text():
    figure = Figure()
    axes = figure.subplots(3)
    plots.plot_spectrum(SPECTRUM, names=NAMES, ax=axes[0])
    plots.plot_influences(explain(SPECTRUM, names=NAMES), ax=axes[1])
    plots.plot_interactions(explain(SPECTRUM, names=NAMES), ax=axes[2])
    figure.draw_without_rendering()  # mathtext would fail on the first name
    assert labels(axes[2]) == NAMES


@pytest.mark.parametrize(
    "plot", [plots.plot_spectrum, plots.plot_influences, plots.plot_interactions]
)
def test_a_zero_function_gets_a_figure_of_its_own(plot):
    pyplot.switch_backend("agg")
    figure = plot(FourierSpectrum(2, {})).figure
    figure.draw_without_rendering()
    assert pyplot.fignum_exists(figure.number)
    pyplot.close(figure)


def test_history_puts_each_epochs_validation_at_its_step(ax):
    result = SimpleNamespace(history=(1, 0.1, 0.01, 1e-3, 1e-4), validation_history=(1, 0.2, 0.3))
    assert plots.plot_history(result, ax=ax) is ax
    assert ax.lines[1].get_xdata().tolist() == [0, 2, 4]
    assert ax.get_yscale() == "log"
    with pytest.raises(ValueError, match="result must come from train"):
        plots.plot_history(())


def test_the_layout_marks_the_transpiled_qubits_on_an_untangled_map(ax):
    coupling = CouplingMap.from_heavy_hex(3)
    backend = GenericBackendV2(19, coupling_map=coupling, seed=0)
    circuit = transpile(QuantumCircuit(2), backend, initial_layout=[13, 1])
    assert plots.plot_layout(backend, circuit, ax=ax) is ax
    assert {text.get_text() for text in ax.texts if text.get_color() == "white"} == {"13", "1"}
    points = np.array([text.get_position() for text in ax.texts])
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    assert (
        distances[coupling.distance_matrix == 1].max()
        < distances[coupling.distance_matrix > 1].min()
    )
    with pytest.raises(ValueError, match="below 19"):
        plots.plot_layout(backend, [19])
    with pytest.raises(ValueError, match="no coupling map"):
        plots.plot_layout(Target(num_qubits=3), [0])
