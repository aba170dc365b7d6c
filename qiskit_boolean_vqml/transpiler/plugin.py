"""The ``boolean_line`` layout stage."""

from qiskit.transpiler import PassManager, PassManagerConfig
from qiskit.transpiler.preset_passmanagers.plugin import PassManagerStagePlugin


class LineLayoutPlugin(PassManagerStagePlugin):
    """Lay a circuit out on the backend's lowest-error line of qubits."""

    def pass_manager(
        self, pass_manager_config: PassManagerConfig, optimization_level: int | None = None
    ) -> PassManager:
        """Build the layout stage."""
        # Every transpile loads every plugin, so the search is imported only on use.
        from .line import line_layout_stage

        return line_layout_stage(pass_manager_config)
