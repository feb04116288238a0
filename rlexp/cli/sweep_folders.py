"""Where the points of a sweep go: where they ran before, or else where `run_dir` and `hydra.sweep.subdir` say."""

import functools
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from rlexp.cli.resolving import resolving
from rlexp.core.errors import ConfigError
from rlexp.launch.point import Point
from rlexp.launch.study import StoredPoints
from rlexp.run.directory import RunDirectory, find_members
from rlexp.run.files import read_json, write_json

HYDRAS_DIR, HYDRAS_SUBDIR = "multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}", "${hydra.job.num}"


def has_own_dir(composed: DictConfig) -> bool:
    return composed.hydra.sweep._get_node("dir")._value() != HYDRAS_DIR


def named_folder(composed: DictConfig) -> Path | None:
    """The folder that the user has named for a point of a sweep."""
    with resolving(composed):
        name = composed.run_dir or (composed.hydra.sweep.dir if has_own_dir(composed) else None)
    return Path(os.path.normpath(RunDirectory(str(name)).path)) if name else None


class SweepFolders:
    def __init__(self, samples: Sequence[DictConfig], is_grid: bool, default: Path) -> None:
        """`samples` are points of the sweep, and all of them if it `is_grid`. `default` is for a sweep with no name."""
        for number, composed in enumerate(samples):
            composed.hydra.job.num = number
        named = [named_folder(composed) or default for composed in samples]
        self.folder = Path(os.path.commonpath(named))
        self._varies = len(set(named)) > 1
        self._is_one_each = self._varies and is_grid and len(set(named)) == len(named)
        self._placed: dict[Path, Point] = {}
        if RunDirectory(self.folder).config.exists() or find_members(self.folder):
            raise ConfigError(f"{self.folder} holds a run or an ensemble, and this is a sweep. Choose another run_dir.")
        if RunDirectory(self.folder).search.exists():
            raise ConfigError(f"{self.folder} holds a search, and this is a sweep. Choose another run_dir.")

    @functools.cached_property
    def _stored(self) -> StoredPoints:
        return StoredPoints(self.folder)

    def place(self, point: Point, composed: DictConfig) -> Path:
        """The folder in which the point has run before, or else a new one."""
        place = self._stored.claim(point) or self._choose(composed)
        if place in self._placed:
            raise ConfigError(
                f"{' '.join(point.swept)} and {' '.join(self._placed[place].swept)} would both run in {place}. Name "
                "every swept key in run_dir or hydra.sweep.subdir, or use ${hydra.job.override_dirname}."
            )
        self._placed[place] = point
        return place

    def _choose(self, composed: DictConfig) -> Path:
        """It sets `hydra.job.num` to the first number that gives a free folder."""
        taken = self._stored.taken | self._placed.keys()
        last = None
        for number in itertools.count(len(taken)):
            composed.hydra.job.num = number
            composed.hydra.job.id = str(number)
            place = self._resolve(composed)
            if place not in taken or place == last:
                break
            last = place
        if self.folder not in place.parents:
            raise ConfigError(f"{place} is not inside the sweep's folder {self.folder}. Change hydra.sweep.subdir.")
        if run := next((each for each in place.parents if each in taken), None):
            raise ConfigError(f"{place} would be inside the run in {run}. Name every swept key in run_dir.")
        return place

    def _resolve(self, composed: DictConfig) -> Path:
        home = (self._varies and named_folder(composed)) or self.folder
        is_default = composed.hydra.sweep._get_node("subdir")._value() == HYDRAS_SUBDIR
        if self._is_one_each and is_default and not any(home in place.parents for place in self._stored.taken):
            return home
        with resolving(composed):
            return Path(os.path.normpath(home / str(OmegaConf.select(composed, "hydra.sweep.subdir"))))

    def record(self) -> None:
        """List the folders that are not plain numbers, so that commands on the sweep's folder find them."""
        file = RunDirectory(self.folder).places
        places = [str(place.relative_to(self.folder)) for place in self._placed]
        if named := [place for place in places if not place.isdecimal()]:
            write_json(file, {"places": list(dict.fromkeys([*read_json(file).get("places", []), *named]))})
