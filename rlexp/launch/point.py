"""A point of a sweep, or a single run: a config and the folder that it will run in."""

import os
import re
import shutil
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from rlexp.algorithms.config import Student
from rlexp.config.schema import USUAL_FRAMES, USUAL_SIMULATOR_STEPS, Config, StopConfig
from rlexp.datasets import locate_dataset
from rlexp.experiment.building import config_values
from rlexp.launch.ensemble.workspace import forget_copies
from rlexp.launch.policy_sources import Sources
from rlexp.launch.provenance import code_folders, record_provenance
from rlexp.run.directory import RunDirectory
from rlexp.run.files import read_json, write_json
from rlexp.run.result import Result, read_result
from rlexp.run.wandb_settings import WandbSettings, part_from_original, read_settings, settle_run
from rlexp.system.phase import Phase


@dataclass
class Point:
    config: Config
    run: RunDirectory
    swept: list[str] = field(default_factory=list)
    """The overrides in which it differs from the other points."""
    within: Path | None = None
    """The folder of the sweep or the ensemble that it is part of."""
    command: list[str] = field(default_factory=list)
    """The command-line arguments that started it."""
    entries: tuple[Callable[[str], None], Callable[[str, int], None]] | None = None
    """The functions that the learner job and the collector jobs run. None means rlexp's own."""
    script: dict[str, str] = field(default_factory=dict)
    """What `pack_script` has taken from the script that started it."""
    wandb: WandbSettings = field(default_factory=read_settings)
    """What wandb's variables and files said when the command began. It is the same for all of a command's points."""
    sources: Sources = field(default_factory=Sources)
    until: int | None = None
    """The frames at which it pauses and is evaluated, if that is before its end."""
    is_named_by_place: bool = False
    """Whether lines about it leave its overrides out, of which a search's runs have too many."""

    @property
    def place(self) -> str:
        """Its folder within the sweep or the ensemble: `3`, `member_0` or `3/member_0`."""
        return str(self.run.path.relative_to(self.within)) if self.within else ""

    @property
    def label(self) -> str:
        return label(self.place, [] if self.is_named_by_place else self.swept) if self.within else str(self.config.name)

    def reached(self) -> Result | None:
        """Its stored result, if it is paused at `until`."""
        result = read_result(self.run)
        is_there = self.until is not None and read_json(self.run.pause).get("frames") == self.until
        return result if result and result.status == "paused" and is_there else None

    def completed_config(self) -> Config:
        """Fill in the values that follow from the folder and from other keys, as they are stored."""
        config = self.config
        config.run_dir = str(self.run.path)
        config.topology.collectors = max(config.topology.collectors, config.topology.learners)
        if config.init_from:
            config.init_from = self.sources.locate(config.init_from, "init_from", self.run)
        if config.demos:
            config.demos = str(locate_dataset(config.demos))
        for key in ("certificate", "private_key"):
            if file := getattr(config.topology, key, None):
                setattr(config.topology, key, str(Path(file).expanduser().absolute()))
        if config.stop == StopConfig():
            steps = USUAL_SIMULATOR_STEPS if config.has_simulator and not config.is_offline else 0
            config.stop.frames = max(USUAL_FRAMES, steps * config.env.num_envs * config.topology.collectors)
        if config.has_simulator and (config.topology.remote or config.eval.env_kwargs) and not config.is_offline:
            config.eval.background = True  # the learner has no simulator that it could take turns on
        if isinstance(config.algorithm, Student) and (teacher := config.algorithm.teacher):
            config.algorithm.teacher = self.sources.locate(teacher, "algorithm.teacher", self.run)
        for name, source in config.agents.fixed.items():
            if source != "random":
                config.agents.fixed[name] = self.sources.locate(str(source), f"agents.fixed.{name}", self.run)
        return config

    def wandb_settings(self) -> WandbSettings:
        """`wandb offline` in the folder where a run began also holds when the run is resumed from another one."""
        origin = code_folders(self.run)[0]
        if self.wandb.mode or origin == os.getcwd():
            return self.wandb
        return replace(self.wandb, mode=read_settings(origin).mode)

    def prepare(self) -> None:
        """Write the files that the jobs will read, and remove those that earlier jobs left behind."""
        run = self.run
        run.create()
        part_from_original(run)
        if self.config.logger.name == "wandb" and not self.entries:
            settle_run(run, self.wandb_settings(), self.within)
        values = config_values(self.config)
        if self.entries:  # the user's own loop ignores the other keys
            values = {key: values[key] for key in ("name", "run_dir", "algorithm", "topology", "transport", "launcher")}
        run.write_config(values)
        if self.script:
            write_json(run.script, self.script)
        record_provenance(run, self.command, self.swept, self.place)
        for file in [
            run.result,
            run.halt,
            run.deaths,
            run.jobs,
            run.pause,
            *run.processes.glob(".ranks-*"),
            *run.processes.glob(".said-*"),
        ]:
            file.unlink(missing_ok=True)
        if self.until:  # after the result has gone, so that an earlier pause's is never taken for this one's
            write_json(run.pause, {"frames": self.until})
        run.break_locks_of_jobs()
        shutil.rmtree(run.evaluations, ignore_errors=True)
        run.forget("*")
        forget_copies(run)
        run.set_phase(Phase.STARTING)


def label(place: str, swept: list[str]) -> str:
    return " ".join([f"#{place}" if place[0].isdecimal() else place, *swept])


def slug(name: str) -> str:
    """A name that is safe in a path and in sbatch's options."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("._-")[:60] or "run"


def new_folder(name: str, when: float | None = None, suffix: str | None = None) -> Path:
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S", time.localtime(when))
    return Path("outputs", f"{stamp}_{slug(name)}_{suffix or uuid.uuid4().hex[:6]}").absolute()


class NewFolders:
    """Remembers which folders of a path are new, so that they can be removed again if the launch is refused."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._missing = [folder for folder in (path, *path.parents) if not folder.exists()]

    def remove(self) -> None:
        for folder in self._missing:
            if folder == self._path:
                shutil.rmtree(folder, ignore_errors=True)
            elif folder.is_dir() and not any(folder.iterdir()):  # another launch may be using the same parent
                folder.rmdir()
