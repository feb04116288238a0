"""The main command: compose one run or a sweep, and hand it to Hydra's launcher."""

import functools
import itertools
import math
import os
import warnings
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext
from omegaconf import DictConfig

from rlexp.cli.composer import Composer
from rlexp.cli.hydra_callbacks import HydraCallbacks
from rlexp.cli.overrides import PARSER, first_value, normalize
from rlexp.cli.resolving import to_config
from rlexp.cli.summary import Launched
from rlexp.cli.sweep_folders import SweepFolders, has_own_dir
from rlexp.config.references import escape
from rlexp.config.schema import MOST_JOBS, Config
from rlexp.core.errors import ConfigError
from rlexp.launch.display import Display
from rlexp.launch.ensemble.members import expand, objective
from rlexp.launch.fan_out import launch
from rlexp.launch.point import NewFolders, Point, new_folder
from rlexp.launch.policy_sources import Sources
from rlexp.launch.run_queue import RunQueue
from rlexp.launch.script import pack_script
from rlexp.run.directory import RunDirectory, find_runs
from rlexp.run.files import write_atomic
from rlexp.run.wandb_settings import read_settings
from rlexp.system.signals import Interrupt


class _InterruptedError(Exception):
    """Raised to stop the sweeper, which would otherwise go on to its next batch."""


class Training:
    def __init__(self, request: Namespace, from_script: bool = False) -> None:
        self._request = request
        self._from_script = from_script
        self._wandb = read_settings()
        self._sources = Sources()
        self._composer = Composer(request.config_dirs, request.config_path, request.config_name)
        # If a key is given twice, the later value is used.
        lines = {(line := normalize(each, request.multirun)).partition("=")[0]: line for each in request.overrides}
        self._parser = OverridesParser.create(self._composer)
        parsed = self._parser.parse_overrides(list(lines.values()))
        self._lines = [str(each.input_line) for each in parsed if not each.is_hydra_override()]
        self._swept = {each.key_or_group for each in parsed if each.is_sweep_override()}
        if lines.get("hydra.sweeper.direction", "maximize").lower().endswith("minimize"):
            raise ConfigError("A search maximises the return. Leave out hydra.sweeper.direction.")
        if bad := next((key for key in self._swept if key == "run_dir" or key.startswith("hydra")), None):
            raise ConfigError(f"{bad} holds for a whole sweep. Give it one value.")
        # Hydra needs one config for the whole sweep. Use the first value of each key that has a list of values.
        self.composed = self._composer.compose(list(filter(None, map(first_value, parsed))))
        self._given = set(lines)
        from_file = self.ranges_in_file() if request.multirun else []
        self._swept |= {each.key_or_group for each in from_file}
        self._overrides = [*from_file, *parsed]
        if request.multirun and "BasicSweeper" in self.composed.hydra.sweeper._target_:
            _check_size(self._overrides, self.composed.ensemble.members or 1)

    @property
    def config(self) -> Config:
        """The config of the run, or of a sweep's first point."""
        return to_config(self.composed)

    @functools.cached_property
    def folder(self) -> Path:
        return RunDirectory(self.config.run_dir or new_folder(str(self.config.name))).path

    def ranges_in_file(self) -> list[Override]:
        """`hydra.sweeper.params` as overrides, less the keys that the command line has."""
        params = {key.lstrip("+"): value for key, value in (self.composed.hydra.sweeper.get("params") or {}).items()}
        ranges = []
        for line in (f"{key}={value}" for key, value in params.items() if key not in self._given):
            try:
                ranges.append(self._parser.parse_override(line))
            except HydraException:
                raise ConfigError(
                    f"hydra.sweeper.params has {line}, which cannot be read. Check its brackets, and put odd text in "
                    "quotes."
                ) from None
        return ranges

    def variant(self, overrides: list[str], seed: int | None, run: RunDirectory, within: Path) -> Point:
        """The run with more overrides, as a point of a study in `within`."""
        lines = [*self._lines, *overrides, *([] if seed is None else [f"seed={seed}"])]
        config = to_config(self._composer.load_sweep_config(self.composed, lines))
        point = Point(config, run, overrides, within, self._request.arguments, wandb=self._wandb, sources=self._sources)
        point.is_named_by_place = True
        return point

    def grid(self) -> list[list[str]]:
        """The overrides of each point. Keys that a search draws from an interval are left out."""
        discrete = [each for each in self._overrides if not each.is_interval_sweep()]
        return BasicSweeper.split_arguments(discrete, None)[0]

    def _sweep_folders(self) -> SweepFolders:
        is_grid = "BasicSweeper" in self.composed.hydra.sweeper._target_
        first = list(filter(None, map(first_value, self._overrides)))
        points = [first]
        if "${" in str(self.composed._get_node("run_dir")) or has_own_dir(self.composed):
            # A search's space may be vast, so one other value of each key stands for it.
            swept = [each for each in self._overrides if each.is_sweep_override()]
            points = self.grid() if is_grid else [first, *([*first, _last_value(each)] for each in swept)]
        samples = [self._composer.load_sweep_config(self.composed, overrides) for overrides in points]
        return SweepFolders(samples, is_grid, new_folder(str(self.composed.name)))

    def run(self, interrupt: Interrupt, display: Display) -> Launched:
        folders = self._sweep_folders() if self._request.multirun else None
        outcome = Launched(folder := folders.folder if folders else self.folder)
        callbacks = HydraCallbacks(self.composed, self._request.multirun, self._request.config_name)
        queue = RunQueue(interrupt, display)

        def run_batch(composed: Iterable[DictConfig], overrides: Sequence[list[str]]) -> list[float]:
            groups, jobs = [], []
            for number, (each, lines) in enumerate(zip(composed, overrides, strict=True)):
                point = self._sweep_point(folders, each, lines, number) if folders else self._point(each)
                groups.append(expand(point))
                # A composed config takes far more memory than its point, and only Hydra's callbacks need it.
                jobs.append((each if callbacks.hooks.callbacks else None, point.run.path))
            if folders:
                folders.record()
            for config, place in jobs:
                callbacks.begin_job(config, place, run_batch)
            runs = [run for group in groups for run in group]
            results = iter(finished := launch(runs, queue))
            outcome.runs += zip(runs, finished, strict=True)
            scores = []
            for group, (config, _) in zip(groups, jobs, strict=True):
                own = [next(results) for _ in group]
                scores.append(objective([result.objective for result in own]))
                callbacks.end_job(config, own, scores[-1])
            if interrupt:
                raise _InterruptedError
            return scores

        new_folders = NewFolders(folder)
        try:
            with queue, _kept_if_refused([folder / "multirun.yaml", RunDirectory(folder).places], outcome):
                self._through_hydra(folder, run_batch, callbacks)
        except _InterruptedError:
            pass
        finally:
            if not find_runs(folder):
                new_folders.remove()
        callbacks.end()
        return outcome

    def _through_hydra(self, folder: Path, task: object, callbacks: HydraCallbacks) -> None:
        plugins = Plugins.instance()
        master = self.composed
        context = HydraContext(self._composer, callbacks.hooks)
        setup = {"hydra_context": context, "task_function": task, "config": master}
        if not self._request.multirun:
            master.hydra.run.dir = escape(str(folder))
            callbacks.begin()
            plugins.instantiate_launcher(**setup).launch([self._lines], initial_job_idx=0)  # type: ignore[arg-type]
            return
        master.hydra.sweep.dir = escape(str(folder))
        if "direction" in master.hydra.sweeper:
            master.hydra.sweeper.direction = "maximize"  # or a file's `minimize` would search for the worst return
        callbacks.begin()
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                sweeper = plugins.instantiate_sweeper(**setup)  # type: ignore[arg-type]
            sweeper.sweep(self._lines)
        except HydraException as error:
            raise ConfigError(str(error)) from error
        except (NotADirectoryError, FileExistsError, PermissionError) as error:
            raise ConfigError(f"Cannot write {error.filename}: {error.strerror}. Choose another run_dir.") from error

    def _point(self, composed: DictConfig) -> Point:
        config = to_config(composed)
        script = pack_script(config) if self._from_script else {}
        return Point(
            config, RunDirectory(self.folder), command=self._request.arguments, script=script, wandb=self._wandb
        )

    def _sweep_point(self, folders: SweepFolders, composed: DictConfig, overrides: list[str], number: int) -> Point:
        composed.hydra.job.num = number
        composed.hydra.job.id = str(number)
        swept, folder = self._swept_of(overrides), folders.folder
        point = Point(
            to_config(composed), RunDirectory(folder), swept, folder, wandb=self._wandb, sources=self._sources
        )
        point.run = RunDirectory(folders.place(point, composed))
        point.command = self._request.arguments
        return point

    def _swept_of(self, overrides: list[str]) -> list[str]:
        swept = []
        for each in map(PARSER.parse_override, overrides):
            if each.key_or_group in self._swept:
                value = each.value() if isinstance(each.value(), str) else each.get_value_element_as_str()
                swept.append(f"{each.key_or_group}={value}")
        return swept


def _check_size(overrides: Sequence[Any], members: int) -> None:
    swept = [each for each in overrides if each.is_discrete_sweep()]
    sizes = [len(list(itertools.islice(each.sweep_iterator(), MOST_JOBS + 1))) for each in swept]
    if math.prod(sizes) * members > MOST_JOBS:
        keys = [each.key_or_group for each in swept] + ["ensemble.members"] * (members > 1)
        raise ConfigError(
            f"A sweep can have {MOST_JOBS:,} runs, and this one over {' and '.join(keys)} has more. Take fewer values, "
            "or search them with `rlexp tune`."
        )


def _last_value(sweep: Any) -> str:
    value = sweep.value().end if sweep.is_interval_sweep() else list(sweep.sweep_string_iterator())[-1]
    return f"{sweep.key_or_group}={value}"


@contextmanager
def _kept_if_refused(files: list[Path], outcome: Launched) -> Iterator[None]:
    """A sweep writes these before its points are checked. Put them back if none is let through."""
    before = {file: file.read_bytes() for file in files if os.path.isfile(file)}
    try:
        yield
    except ConfigError:
        for file, data in before.items() if not outcome.runs else ():
            write_atomic(file, data)
        raise
