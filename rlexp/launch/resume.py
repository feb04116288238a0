"""Decide whether to resume, extend or refuse when the run directory already exists."""

import math
import shlex
from contextlib import suppress

from rlexp.algorithms.config import Algorithm
from rlexp.config.building import build_config
from rlexp.config.fields import flatten, walk
from rlexp.config.schema import Config, StopConfig
from rlexp.core.errors import ConfigError
from rlexp.core.formatting import as_typed
from rlexp.launch.ensemble.env_fn import ENV_FN_ID
from rlexp.launch.ensemble.workspace import shared_paths
from rlexp.launch.point import Point
from rlexp.launch.status import is_alive
from rlexp.run.directory import find_runs
from rlexp.run.locks import advice_if_dead
from rlexp.run.manifest import DamagedError, list_checkpoints, read_manifest
from rlexp.run.result import Result, read_result


def prepare_resume(point: Point, deliberate: bool) -> Result | None:
    """Complete the config, and check it against the stored run. Returns the result if the run is already finished.

    A command that reuses a run_dir may be another experiment by mistake, so it must repeat the algorithm, env and
    seed. `resume` is `deliberate`, and may change whatever the checkpoint does not depend on.
    """
    config, run = point.completed_config(), point.run
    if not run.config.exists():
        if find_runs(run.path):
            raise ConfigError(
                f"{run.path} holds several runs. To add to a sweep there, add -m. Or carry them on with "
                f"`rlexp resume {shlex.quote(str(run.path))}`, or change run_dir."
            )
    elif is_alive(run):
        raise ConfigError(run.busy_message() + advice_if_dead(*run.processes.glob(".l*.lock")))
    elif (values := run.read_config()) and (checkpoints := list_checkpoints(run.checkpoints)):
        with suppress(DamagedError):  # the learner will fall back from it
            read_manifest(checkpoints[0])  # this refuses a newer format
        stored = build_config(values)
        _refuse_changes(stored, point, deliberate)
        config.schedule_frames = config.schedule_frames or stored.schedule_frames
        result = read_result(run)
        if result and result.status == "finished" and (config.stop, config.eval) == (stored.stop, stored.eval):
            return result
    config.schedule_frames = config.schedule_frames or config.planned_frames
    return None


def _refuse_changes(stored: Config, point: Point, deliberate: bool) -> None:
    before = {key: value for key, _, value in walk(stored) if key not in flatten(stored.ensemble.evolve.params)}
    changed = {key: (field, value) for key, field, value in walk(point.config) if before.get(key, value) != value}

    def told(keys: list[str]) -> str:
        changes = (
            f"{key.removesuffix('.name')}={as_typed(before[key])}, not {as_typed(changed[key][1])}" for key in keys
        )
        return f"The run in {point.run.path} has {'; '.join(changes)}"

    names = ("algorithm.name", "env.name")
    if fixed := [key for key, (field, _) in changed.items() if field.metadata.get("fixed") or key in names]:
        fix = "For a new run, use `rlexp rerun`" if deliberate else "For a new run, choose another run_dir"
        if deliberate and point.within:
            fix = f"To add runs, repeat the command that made them, with more values and run_dir={point.within}"
        raise ConfigError(f"{told(fixed)}. Its checkpoint depends on that. {fix}.")
    if not deliberate and (
        keys := [key for key in changed if key.startswith(("algorithm.", "env.", "init_from", "demo"))]
    ):
        command = ["rlexp", "resume", str(point.run.path), *(f"{key}={as_typed(changed[key][1])}" for key in keys)]
        raise ConfigError(
            f"{told(keys)}. For a new run, choose another run_dir. To change this one, say: {shlex.join(command)}"
        )


def notes(config: Config) -> list[str]:
    """Lines for the start of a run: when it stops, and settings that may not do what the user expects."""
    found, length = [_stop_conditions(config.stop)], config.schedule_frames or 0
    lr_end = isinstance(config.algorithm, Algorithm) and config.algorithm.built_in("lr_end")
    if lr_end and config.algorithm.lr_schedule == "constant":
        found.append(
            "algorithm.lr_end does nothing on a constant schedule. Add algorithm.lr_schedule=linear or cosine."
        )
    for key, name in (("lr_schedule", "learning rate"), ("clip_schedule", "clip range")):
        ends_at_zero = getattr(config.algorithm, key, "constant") != "constant" and not (
            key == "lr_schedule" and lr_end
        )
        if ends_at_zero and length < (config.planned_frames or math.inf):
            found.append(
                f"The {name} reaches 0 at {length:,} {config.topology.unit}, and the policy learns next to nothing "
                f"from there on. schedule_frames={config.planned_frames or 2 * length} stretches its schedule, and "
                f"algorithm.{key}=constant ends it."
            )
    for path in shared_paths(config) if config.ensemble.members and config.env.id != ENV_FN_ID else ():
        found.append(f"All members share {path}. If the env writes there, name a path that does not exist yet.")
    roles = config.launcher.learner, config.launcher.collector
    if config.launcher.name == "local" and any(role.partition or role.account or role.qos for role in roles):
        found.append("The config names SLURM resources, but this runs on this machine. launcher=slurm submits it.")
    return found


def _stop_conditions(stop: StopConfig) -> str:
    limits = [f"stop.{key}={limit:.15g}" for key, limit in vars(stop).items() if limit is not None]
    if len(limits) == 1:
        return f"Training stops at {limits[0]}."
    if stop.frames == StopConfig.frames:
        limits[0] += " (the default, which stop.frames=null removes)"
    return f"Training stops at the first of {' and '.join(limits)}."
