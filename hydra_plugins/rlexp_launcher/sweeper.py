from typing import Any

from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class OptunaSweeper(Sweeper):
    """Hydra's own needs Optuna 2. Hydra imports every plugin at each start, so Optuna is imported only when used."""

    def __init__(self, **settings: Any) -> None:
        from rlexp.cli.optuna_sweep import OptunaSweep

        self._sweep = OptunaSweep(**settings)

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.config = config
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> None:
        assert self.config and self.launcher
        self._sweep.run(arguments, self.config, self.launcher)
