"""The run directory: the paths of its files, and the records of its processes."""

import glob
import os
import re
import secrets
import socket
import stat
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import yaml

from rlexp.core.errors import ConfigError
from rlexp.run.files import read_json, write_atomic, write_json
from rlexp.run.locks import hold_lock, is_locked
from rlexp.run.manifest import POLICY, list_checkpoints
from rlexp.run.migrations import migrate_config
from rlexp.run.stored_spaces import spaces_in
from rlexp.run.wandb_fetch import is_wandb_name, local_path
from rlexp.system.phase import Phase

TRIALS = "trials"  # in a search's folder


class RunDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.config = self.path / "config.yaml"
        self.provenance = self.path / "provenance.json"
        self.metrics = self.path / "metrics.jsonl"
        self.result = self.path / "result.json"
        self.progress = self.path / "progress.json"
        self.jobs = self.path / "jobs.json"
        self.checkpoints = self.path / "checkpoints"
        self.policy = self.path / "policy.safetensors"
        self.best = self.path / "best.safetensors"
        self.curve = self.path / "curve.png"
        self.videos = self.path / "videos"
        self.processes = self.path / "processes"
        self.halt = self.processes / ".halt"
        self.deaths = self.processes / ".deaths"
        self.starts = self.processes / ".starts"
        self.learner_lock = self.processes / ".learner.lock"
        self.copies = self.processes / ".copies"
        self.evaluations = self.processes / ".evaluations"
        self.logs = self.path / "logs"
        self.events = self.logs / "events.log"
        self.wandb = self.path / "wandb"
        self.wandb_id_file = self.wandb / "id"
        self.wandb_settings = self.wandb / "settled.json"
        self.wandb_report = self.wandb / "report.json"  # of a sweep or an ensemble
        self.tensorboard = self.path / "tensorboard"
        self.pause = self.processes / ".pause"  # of a member of a population, or a trial: the frames to pause at
        self.evolution = self.path / "evolution.json"  # of a population
        self.search = self.path / "search.json"  # of `rlexp tune`
        self.search_lock = self.path / ".search.lock"
        self.best_setting = self.path / "best.yaml"
        self.submitit = self.path / ".submitit"
        self.script = self.submitit / "script.json"
        self.places = self.path / "places.json"  # of a sweep whose runs' folders are not just numbered
        self._token = self.path / "token"

    @property
    def member(self) -> int | None:
        """The run's number in its ensemble, or None if its folder is not named like a member's."""
        return int(match[1]) if (match := re.fullmatch(r"member_([0-9]+)", self.path.name)) else None

    def create(self) -> None:
        """Make whatever is missing. Jobs load pickles from here, so only the owner may write."""
        self.path.mkdir(parents=True, exist_ok=True)
        self.path.chmod(stat.S_IMODE(self.path.stat().st_mode) & ~0o022)
        self.submitit.mkdir(0o700, exist_ok=True)
        for folder in (self.processes, self.logs):
            folder.mkdir(0o755, exist_ok=True)
        if not self._token.exists():
            with open(self._token, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(secrets.token_hex(32))

    def token(self) -> str:
        return os.environ.get("RLEXP_TOKEN") or self._token.read_text().strip()

    def wandb_id(self) -> str:
        if not self.wandb_id_file.exists():
            write_atomic(self.wandb_id_file, new_wandb_id().encode())
        return self.wandb_id_file.read_text()

    def study(self) -> Path | None:
        """The folder of the sweep or the ensemble that the run began in, if it is still there."""
        place = read_json(self.provenance).get("place")
        return self.path.parents[place.count("/")] if place and self.path.match(glob.escape(place)) else None

    def is_trial(self) -> bool:
        """Whether it is one of a search's, whose scores have chosen the best and so flatter them."""
        return self.path.parent.name == TRIALS and RunDirectory(self.path.parents[1]).search.exists()

    def read_config(self) -> dict[str, Any]:
        try:
            values = yaml.load(self.config.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        except (FileNotFoundError, NotADirectoryError):
            raise ConfigError(f"{self.path} is not a run: it has no config.yaml. Name a run's folder.") from None
        except yaml.YAMLError as error:
            raise ConfigError(f"{self.config} is not valid YAML: {error}") from None
        if not isinstance(values, dict) or not isinstance(values.get("algorithm"), dict):
            raise ConfigError(f"{self.config} is not the config of an rlexp run. Name a run's folder.")
        return migrate_config(values, self.stored_spaces)

    def stored_spaces(self) -> dict[str, Any] | None:
        """Those that it began with, as JSON. None if it has saved no policy."""
        files = [*(folder / POLICY for folder in list_checkpoints(self.checkpoints)), self.policy]
        return next(filter(None, map(spaces_in, files)), None)

    def write_config(self, values: dict[str, Any]) -> None:
        write_atomic(self.config, yaml.safe_dump(values, sort_keys=False, allow_unicode=True, encoding="utf-8"))

    def log(self, role: str, index: int) -> Path:
        return self.logs / f"{role}-{index}.log"

    def process(self, role: str, index: int) -> dict[str, Any]:
        return read_json(self.processes / f"{role}-{index}.json")

    def watchdog_file(self, role: str, index: int) -> Path:
        return self.processes / f".{role}-{index}.watchdog"

    def register(self, role: str, index: int, **details: Any) -> None:
        """Record that this process is now the run's `role` number `index`."""
        job_id = os.environ.get("RLEXP_JOB_ID")
        record = {"pid": os.getpid(), "host": socket.gethostname(), "job_id": job_id, "time": time.time(), **details}
        write_json(self.processes / f"{role}-{index}.json", record, durable=False)

    def count_start(self) -> int:
        """Note a start of the learner, and return how many came before it."""
        earlier = read_json(self.starts).get("count", 0)
        write_json(self.starts, {"count": earlier + 1})
        return earlier

    def forget(self, role: str) -> None:
        """Remove the records of processes that have ended."""
        for record in [*self.processes.glob(f"{role}-*.json"), *self.processes.glob(f".{role}-*.watchdog")]:
            record.unlink(missing_ok=True)

    def amend(self, role: str, index: int, **details: Any) -> None:
        write_json(self.processes / f"{role}-{index}.json", self.process(role, index) | details, durable=False)

    def set_phase(self, phase: Phase) -> None:
        """Set the phase in `progress.json`, at times when there is no learner to do it."""
        write_json(self.progress, read_json(self.progress) | {"phase": phase, "frozen": []}, durable=False)

    def ask_to_halt(self, error: str | None = None) -> None:
        """Ask the learner, from any machine, to checkpoint and end: as interrupted, or as failed with `error`."""
        write_json(self.halt, {"error": error}, durable=False)

    def was_cancelled(self) -> bool:
        return self.halt.exists() and not read_json(self.halt).get("error")

    def lock(self, holder: str) -> AbstractContextManager[None]:
        """Take the lock that makes this process the run's only `learner` or `launcher`."""
        return hold_lock(self.processes / f".{holder}.lock", self.busy_message())

    def break_locks_of_jobs(self) -> None:
        """SLURM has said that the run's jobs are gone, but NFS may keep their locks."""
        for lock in (self.learner_lock, self.processes / ".launcher.lock"):
            if "job" in read_json(lock):
                lock.unlink()

    def serving(self) -> AbstractContextManager[None]:
        refusal = f"{self.path} is being served already. To serve it twice, name its policy.safetensors."
        return hold_lock(self.processes / ".server.lock", refusal)

    def is_served(self) -> bool:
        return is_locked(self.processes / ".server.lock")

    def last_port(self, gateway: int) -> Path:
        return self.processes / f".port-{gateway}"

    def is_held(self) -> bool:
        """Whether a learner or a launcher holds its lock on this run."""
        return is_locked(self.learner_lock) or self.has_local_launcher()

    def has_local_launcher(self) -> bool:
        """Whether a launcher is seeing the run's local jobs to their end."""
        return is_locked(self.processes / ".launcher.lock")

    def label(self, name: str | None = None) -> str:
        member = [] if self.member is None else [self.path.name]
        return " ".join([name or self.read_config()["name"], *read_json(self.provenance).get("swept", []), *member])

    def busy_message(self) -> str:
        return f"The run in {self.path} is still going. Stop it with `rlexp cancel`, or choose another run_dir."

    def is_gone(self) -> bool:
        """A file system that only fails for a moment gives another error, and does not count."""
        try:
            self.config.stat(), self.processes.stat()
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return False

    def gone_message(self) -> str:
        return f"The run's folder {self.path} was deleted or moved while it trained, so the run has stopped."


def new_wandb_id() -> str:
    return secrets.token_hex(6)


def find_runs(path: str | os.PathLike[str]) -> list[RunDirectory]:
    """The run at `path`, or else the runs of the sweep or the ensemble there, in order."""
    top = RunDirectory(path)
    if top.config.is_file():
        return [top]
    points = sorted((each for each in top.path.glob("*/") if each.name.isdecimal()), key=lambda each: int(each.name))
    points += [top.path / place for place in read_json(top.places).get("places", [])]
    return find_members(top.path) or list({run.path: run for point in points for run in find_runs(point)}.values())


def find_members(path: Path) -> list[RunDirectory]:
    runs = [RunDirectory(config.parent) for config in path.glob("member_*/config.yaml")]
    return sorted((run for run in runs if run.member is not None), key=lambda run: run.member or 0)


def require_runs(path: str | os.PathLike[str]) -> list[RunDirectory]:
    if runs := find_runs(path):
        return runs
    if is_wandb_name(path):
        raise ConfigError(f"This command works on a run's folder, and {path} is in wandb. Name the folder.")
    raise ConfigError(f"There is no run in {path}: it has no config.yaml. Name a run, a sweep or an ensemble.")


def gather_runs(folders: Iterable[Path]) -> list[RunDirectory]:
    """The runs in runs, sweeps, ensembles and folders of those, each once."""
    found: dict[Path, RunDirectory] = {}
    for folder in map(local_path, folders):
        children = [] if RunDirectory(folder).config.exists() else sorted(folder.glob("*/"))
        inside = [run for each in (folder, *children) for run in find_runs(each)]
        found |= {run.path.resolve(): run for run in inside or require_runs(folder)}
    return list(found.values())
