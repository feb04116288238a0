"""Running the config's `hydra.callbacks`. Every hook runs in the launcher, and a job is one run or one ensemble."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.utils import JobReturn, JobStatus
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from rlexp.cli.resolving import resolving
from rlexp.config.references import escape
from rlexp.core.errors import ConfigError, RunError
from rlexp.run.result import Result
from rlexp.system.importing import import_user_code


class HydraCallbacks:
    def __init__(self, master: DictConfig, is_multirun: bool, config_name: str | None) -> None:
        self._master = master
        self._is_multirun = is_multirun
        self._config_name = config_name
        self._last_return = JobReturn()
        if master.hydra.callbacks:
            import_user_code([], [os.getcwd()])
        try:
            with resolving(master):
                self.hooks = Callbacks(master)
        except (HydraException, TypeError) as error:
            raise ConfigError(f"hydra.callbacks cannot be made: {error}") from error
        for name, callback in zip(master.hydra.callbacks or (), self.hooks.callbacks, strict=True):
            if callback is not None and not hasattr(callback, "on_job_end"):
                raise ConfigError(f"hydra.callbacks.{name} needs a _target_ that subclasses Hydra's Callback.")
        self.hooks.callbacks = [each for each in self.hooks.callbacks if each is not None]

    def begin(self) -> None:
        hook = self.hooks.on_multirun_start if self._is_multirun else self.hooks.on_run_start
        with resolving(self._master):
            hook(config=self._master, config_name=self._config_name)

    def end(self) -> None:
        with resolving(self._master):
            if self._is_multirun:
                self.hooks.on_multirun_end(config=self._master, config_name=self._config_name)
            else:
                self.hooks.on_run_end(config=self._master, config_name=self._config_name, job_return=self._last_return)

    def begin_job(self, composed: DictConfig | None, folder: Path, task: Callable[..., Any]) -> None:
        if composed is None:
            return
        try:
            folder.mkdir(parents=True, exist_ok=True)  # as Hydra does, so that a callback may write there
        except OSError as error:
            raise ConfigError(f"Cannot write {folder}: {error.strerror}. Choose another run_dir.") from error
        composed.hydra.runtime.output_dir = escape(str(folder))
        with resolving(composed):
            self.hooks.on_job_start(config=composed, task_function=task)

    def end_job(self, composed: DictConfig | None, results: list[Result], objective: float) -> None:
        """The job's return value is its objective. If one of its runs failed, it is that run's error."""
        if composed is None:
            return
        errors = [result.error for result in results if result.status == "failed"]
        self._last_return = JobReturn(
            overrides=list(composed.hydra.overrides.task),
            cfg=OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"]),
            hydra_cfg=OmegaConf.masked_copy(composed, "hydra"),
            working_dir=os.getcwd(),
            task_name=composed.hydra.job.name,
            status=JobStatus.FAILED if errors else JobStatus.COMPLETED,
            _return_value=RunError(errors[0]) if errors else objective,
        )
        with resolving(composed):
            self.hooks.on_job_end(config=composed, job_return=self._last_return)
