"""The ``boolean_line`` layout stage."""

from qiskit.transpiler import PassManager, PassManagerConfig, Target
from qiskit.transpiler.passes import SetLayout
from qiskit.transpiler.preset_passmanagers.common import generate_embed_passmanager
from qiskit.transpiler.preset_passmanagers.plugin import PassManagerStagePlugin


class LineLayoutPlugin(PassManagerStagePlugin):
    """Lay a circuit out on the backend's lowest-error line of qubits.

    Select it with ``layout_method="boolean_line"``. An ``initial_layout`` takes precedence.
    """

    def pass_manager(
        self, pass_manager_config: PassManagerConfig, optimization_level: int | None = None
    ) -> PassManager:
        """Build the layout stage."""
        # Every transpile loads every plugin, so the search is imported only on use.
        from .line import LineLayout

        config, target = pass_manager_config, pass_manager_config.target
        stage = PassManager([SetLayout(config.initial_layout)])
        if config.coupling_map is None:
            return stage
        if not target:  # a coupling map given without gates
            target = Target.from_configuration(["cx"], coupling_map=config.coupling_map)
        if config.initial_layout is None:
            stage.append(LineLayout(target))
        return stage + generate_embed_passmanager(target)
