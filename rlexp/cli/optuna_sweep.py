"""`hydra/sweeper=optuna`: trials in batches, each trained to its end."""

import functools
import pkgutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
import yaml
from hydra.plugins.launcher import Launcher
from omegaconf import DictConfig

from rlexp.cli.overrides import PARSER, read_word
from rlexp.cli.sweep_ranges import read_range
from rlexp.core.errors import ConfigError
from rlexp.run.files import write_atomic
from rlexp.search.ranges import Choice, Range
from rlexp.search.sampling import quietly


@dataclass
class OptunaSweep:
    """The fields are the keys under `hydra.sweeper`."""

    sampler: Any
    direction: Any
    storage: Any
    study_name: str | None
    n_trials: int
    n_jobs: int
    params: Mapping[str, Any] | None
    custom_search_space: str | None

    def run(self, arguments: Sequence[str], config: DictConfig, launcher: Launcher) -> None:
        in_file = [f"{key.lstrip('+')}={value}" for key, value in (self.params or {}).items()]
        overrides = {each.key_or_group: each for each in map(PARSER.parse_override, [*in_file, *arguments])}
        ranges = {key: read_range(each, config) for key, each in overrides.items() if each.is_sweep_override()}
        fixed = [str(each.input_line) for key, each in overrides.items() if key not in ranges]
        if min(self.n_trials, self.n_jobs) < 1:
            raise ConfigError("hydra.sweeper.n_trials and hydra.sweeper.n_jobs must be at least 1.")
        study, total = self._open(ranges)
        for first in range(0, total, self.n_jobs):
            with quietly():
                distributions = {key: each.distribution() for key, each in ranges.items()}
                trials = [study.ask(distributions) for _ in range(min(self.n_jobs, total - first))]
            for trial in trials if self.custom_search_space else ():
                pkgutil.resolve_name(str(self.custom_search_space))(config, trial)
            batch = [[*fixed, *(f"{key}={x}" for key, x in _texts(trial.params, ranges).items())] for trial in trials]
            scores: list[Any] = [None] * len(trials)
            try:
                scores = [each.return_value for each in launcher.launch(batch, first)]
            finally:  # a stored study must not keep trials that seem to be running
                for trial, score in zip(trials, scores, strict=True):
                    _tell(study, trial, score)
        best = {key: read_word(text) for key, text in _texts(study.best_params, ranges).items()}
        results = {"name": "optuna", "best_params": best, "best_value": study.best_value}
        write_atomic(Path(config.hydra.sweep.dir, "optimization_results.yaml"), yaml.safe_dump(results).encode())

    def _open(self, ranges: Mapping[str, Range]) -> tuple[optuna.Study, int]:
        """The study, and how many trials to add to it."""
        sampler, total = self.sampler, self.n_trials
        if isinstance(sampler, functools.partial):
            grid = {key: _grid(key, each) for key, each in ranges.items()}
            sampler = sampler(grid)
            total = min(total, functools.reduce(lambda size, values: size * len(values), grid.values(), 1))
        try:
            with quietly():
                where = {"storage": self.storage, "study_name": self.study_name, "load_if_exists": True}
                study = optuna.create_study(sampler=sampler, direction=self.direction, **where)
        except Exception as error:  # each kind of database has its own
            raise ConfigError(f"hydra.sweeper.storage cannot be opened: {str(error).splitlines()[0]}") from error
        if study.direction != optuna.study.StudyDirection.MAXIMIZE:
            raise ConfigError(
                f"The stored study {study.study_name} minimises. Give hydra.sweeper.study_name a new name."
            )
        return study, total


def _grid(key: str, each: Range) -> list[Any]:
    if isinstance(each, Choice):
        return list(each.texts)
    if not (step := each.step or int(each.is_whole)):
        raise ConfigError(f"A grid needs separate values, and {key} has an interval. Write choice(...) or range(...).")
    return [each.drawn(each.text(each.low + i * step)) for i in range(round((each.high - each.low) / step) + 1)]


def _texts(params: Mapping[str, Any], ranges: Mapping[str, Range]) -> dict[str, str]:
    return {key: ranges[key].text(drawn) if key in ranges else str(drawn) for key, drawn in params.items()}


def _tell(study: optuna.Study, trial: optuna.Trial, score: float | None) -> None:
    # After its last point, a grid tries to stop a loop of Optuna's own, which is not in use.
    is_grid = isinstance(study.sampler, optuna.samplers.GridSampler)
    with quietly(), suppress(*([RuntimeError] if is_grid else [])):
        study.tell(trial, score, optuna.trial.TrialState.FAIL if score is None else None)
