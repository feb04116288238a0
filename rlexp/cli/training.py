"""The main command: compose one run or a sweep, and hand it to Hydra's launcher."""

import functools
import warnings
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import yaml
from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext
from omegaconf import DictConfig

from rlexp.cli.composer import Composer, to_config
from rlexp.cli.overrides import PARSER, escape, normalize
from rlexp.cli.summary import Outcome
from rlexp.config.building import config_values
from rlexp.config.schema import Config
from rlexp.core.errors import ConfigError
from rlexp.core.signals import Interrupt
from rlexp.launch.display import Display
from rlexp.launch.ensemble.members import expand, objective
from rlexp.launch.fan_out import launch
from rlexp.launch.point import NewFolders, Point, new_folder
from rlexp.run.directory import RunDirectory, find_members, find_runs


class _InterruptedError(Exception):
    """Raised to stop the sweeper, which would otherwise go on to its next batch."""


class Training:
    def __init__(self, request: Namespace) -> None:
        self._request = request
        self._composer = Composer(request.config_dirs)
        # If a key is given twice, the later value is used.
        lines = {(line := normalize(each, request.sweep)).partition("=")[0]: line for each in request.overrides}
        parser = OverridesParser.create(self._composer)
        parsed = parser.parse_overrides(list(lines.values()))
        self._lines = [str(each.input_line) for each in parsed if not each.is_hydra_override()]
        self._swept = {each.key_or_group for each in parsed if each.is_sweep_override()}
        if lines.get("hydra.sweeper.direction", "maximize").lower().endswith("minimize"):
            raise ConfigError("A search maximises the return. Leave out hydra.sweeper.direction.")
        if bad := next((key for key in self._swept if key == "run_dir" or key.startswith("hydra")), None):
            raise ConfigError(f"{bad} holds for a whole sweep. Give it one value.")
        # Hydra needs one config for the whole sweep. Use the first value of each key that has a list of values.
        discrete = [each for each in parsed if each.is_discrete_sweep()]
        first = [f"{each.key_or_group}={next(each.sweep_string_iterator(), 'null')}" for each in discrete]
        self._master = self._composer.compose([line for key, line in lines.items() if key not in self._swept] + first)
        self._swept |= set(self._master.hydra.sweeper.get("params") or ()) if request.sweep else set()
        self._grid = [each for each in parsed if not each.is_hydra_override() and not each.is_interval_sweep()]

    @property
    def config(self) -> Config:
        """The config of the run, or of a sweep's first point."""
        return to_config(self._master)

    @functools.cached_property
    def folder(self) -> Path:
        return RunDirectory(self.config.run_dir or new_folder(str(self.config.name))).path

    def configs(self) -> str:
        """Each point's config as YAML, for `--cfg job`."""
        documents = []
        for overrides in BasicSweeper.split_arguments(self._grid, None)[0]:
            values = config_values(to_config(self._composer.compose(overrides)))
            documents.append(yaml.safe_dump(values, sort_keys=False, allow_unicode=True))
        return "---\n".join(documents)

    def run(self, interrupt: Interrupt, display: Display) -> Outcome:
        outcome = Outcome(folder := self.folder)
        if self._request.sweep and (RunDirectory(folder).config.exists() or find_members(folder)):
            raise ConfigError(f"{folder} holds a run or an ensemble, and this is a sweep. Choose another run_dir.")

        def run_batch(composed: Sequence[DictConfig], overrides: Sequence[list[str]], first: int) -> list[float]:
            points = [self._point(folder, first + i, composed[i], overrides[i]) for i in range(len(composed))]
            groups = [expand(point) for point in points]
            runs = [run for group in groups for run in group]
            results = iter(finished := launch(runs, interrupt, display))
            outcome.runs += zip(runs, finished, strict=True)
            if interrupt:
                raise _InterruptedError
            return [objective([next(results).objective for _ in group]) for group in groups]

        new_folders = NewFolders(folder)
        try:
            self._through_hydra(folder, run_batch)
        except _InterruptedError:
            pass
        finally:
            if not find_runs(folder):
                new_folders.remove()
        return outcome

    def _through_hydra(self, folder: Path, task: object) -> None:
        plugins, master = Plugins.instance(), self._master
        setup = {"hydra_context": HydraContext(self._composer, Callbacks()), "task_function": task, "config": master}
        if not self._request.sweep:
            plugins.instantiate_launcher(**setup).launch([self._lines], initial_job_idx=0)  # type: ignore[arg-type]
            return
        master.hydra.sweep.dir = escape(str(folder))
        if "direction" in master.hydra.sweeper:
            master.hydra.sweeper.direction = "maximize"  # Optuna's default would search for the worst return
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                sweeper = plugins.instantiate_sweeper(**setup)  # type: ignore[arg-type]
            sweeper.sweep(self._lines)
        except HydraException as error:
            raise ConfigError(str(error)) from error
        except (NotADirectoryError, FileExistsError, PermissionError) as error:
            raise ConfigError(f"Cannot write {error.filename}: {error.strerror}. Choose another run_dir.") from error

    def _point(self, folder: Path, number: int, composed: DictConfig, overrides: list[str]) -> Point:
        config, command = to_config(composed), self._request.arguments
        if not self._request.sweep:
            return Point(config, RunDirectory(folder), command=command)
        config.logger.group = config.logger.group or folder.name
        swept = []
        for each in map(PARSER.parse_override, overrides):
            if each.key_or_group in self._swept:
                value = each.value() if isinstance(each.value(), str) else each.get_value_element_as_str()
                swept.append(f"{each.key_or_group}={value}")
        return Point(config, RunDirectory(folder / str(number)), swept, folder, command)
