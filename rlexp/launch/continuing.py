"""What a launch makes of a folder that already holds a run."""

from pathlib import Path

from rlexp.core.config import Config
from rlexp.core.errors import ConfigError
from rlexp.core.settings import walk
from rlexp.launch import shipped
from rlexp.launch.point import Point
from rlexp.launch.status import is_alive
from rlexp.launch.workspace import shared_paths
from rlexp.run.directory import find_runs
from rlexp.run.manifest import list_checkpoints
from rlexp.run.result import Result, read_result
from rlexp.training.setup import build_config


def settle(point: Point, deliberate: bool) -> Result | None:
    """Fill in what the config leaves to the first start. Returns the run's result if nothing is left to do.

    A command that reuses a run_dir may be another experiment by mistake, so it must repeat the algorithm, env and
    seed. `resume` is `deliberate`, and may change whatever the checkpoint does not depend on.
    """
    config, run = point.config, point.run
    config.run_dir = str(run.path)
    config.topology.collectors = max(config.topology.collectors, config.topology.learners)
    if config.init_from:
        config.init_from = str(Path(config.init_from).expanduser().absolute())
    if not run.config.exists():
        if find_runs(run.path):
            raise ConfigError(f"{run.path} holds several runs. Carry them on with `rlexp resume`, or change run_dir.")
    elif is_alive(run):
        raise ConfigError(run.busy_message())
    elif (values := run.read_config()) and list_checkpoints(run.checkpoints):
        stored = build_config(values)
        _refuse_changes(stored, point, deliberate)
        config.schedule_frames = config.schedule_frames or stored.schedule_frames
        result = read_result(run)
        if result and result.status == "finished" and (config.stop, config.eval) == (stored.stop, stored.eval):
            return result
    config.schedule_frames = config.schedule_frames or config.stop.frames
    return None


def _refuse_changes(stored: Config, point: Point, deliberate: bool) -> None:
    before = {key: value for key, _, value in walk(stored)}
    for key, field, value in walk(point.config):
        if before.get(key, value) == value:
            continue
        change = f"The run in {point.run.path} has {key.removesuffix('.name')}={before[key]}, not {value}"
        if field.metadata.get("fixed") or key in ("algorithm.name", "env.name"):
            raise ConfigError(f"{change}, and its checkpoint depends on that. For a new run, choose another run_dir.")
        if key.startswith(("algorithm.", "env.", "init_from")) and not deliberate:
            raise ConfigError(
                f"{change}. For a new run, choose another run_dir. "
                f"To change this one, say: rlexp resume DIR {key}={value}"
            )


def notes(config: Config) -> list[str]:
    """What is allowed, but may not be what the user expects."""
    found = []
    if config.algorithm.lr_schedule != "constant" and (config.schedule_frames or 0) < (config.stop.frames or 0):
        found.append(
            f"The learning rate reaches 0 at {config.schedule_frames:,} frames, and nothing is learned from there on. "
            f"schedule_frames={config.stop.frames} stretches its schedule over the whole run."
        )
    for path in shared_paths(config) if config.ensemble.members and config.env.id != shipped.ID else ():
        found.append(f"All members share {path}. If the env writes there, name a path that does not exist yet.")
    roles = config.launcher.learner, config.launcher.collector
    if config.launcher.name == "local" and any(role.partition or role.account or role.qos for role in roles):
        found.append("The config names SLURM resources, but this runs on this machine. launcher=slurm submits it.")
    return found
