"""Decide whether to resume, extend or refuse when the run directory already exists."""

import functools
import math
import shlex
from contextlib import suppress

from rlexp.algorithms.config import FALLING, OnPolicy, OwnLoop
from rlexp.config.fields import flatten, walk
from rlexp.config.schema import USUAL_FRAMES, Config, StopConfig
from rlexp.core.errors import ConfigError
from rlexp.core.formatting import as_typed
from rlexp.experiment.building import build_config
from rlexp.experiment.same_setting import INCIDENTAL
from rlexp.launch.point import Point
from rlexp.launch.status import is_alive
from rlexp.run.directory import find_runs
from rlexp.run.files import read_json
from rlexp.run.identity import refuse_other_script
from rlexp.run.locks import advice_if_dead
from rlexp.run.manifest import DamagedError, list_checkpoints, read_manifest
from rlexp.run.migrations import EARLIER_DEFAULTS, KEPT_AS_IT_WAS
from rlexp.run.result import Result, read_result
from rlexp.run.wandb_fetch import CONTENTS

OF_THE_EXPERIMENT = ("algorithm.", "env.", "agents.", "init_from", "demo")


def prepare_resume(point: Point, deliberate: bool) -> Result | None:
    """Complete the config, and check it against the stored run. Returns the result if the run is already finished.

    A command that reuses a run_dir may be another experiment by mistake, so it must repeat the algorithm, env, agents
    and seed. `resume` is `deliberate`, and may change whatever the checkpoint does not depend on.
    """
    config = point.completed_config()
    run = point.run
    if copied := read_json(run.path / CONTENTS):
        raise ConfigError(f"{run.path} is a copy that other commands read. Say: rlexp resume {copied['name']}")
    if not run.config.exists():
        if find_runs(run.path):
            raise ConfigError(
                f"{run.path} holds several runs. To add to a sweep there, add -m. Or carry them on with "
                f"`rlexp resume {shlex.quote(str(run.path))}`, or change run_dir."
            )
    elif is_alive(run):
        raise ConfigError(run.busy_message() + advice_if_dead(*run.processes.glob(".l*.lock")))
    elif (values := run.read_config())["algorithm"]["name"] == OwnLoop.name or config.algorithm.name == OwnLoop.name:
        if values["algorithm"]["name"] != config.algorithm.name:
            raise ConfigError(f"{run.path} holds another kind of run. Choose another run_dir.")
    elif result := _compare_with(build_config(values), point, deliberate):
        return result
    config.schedule_frames = config.schedule_frames or _schedule_length(config)
    return None


def _compare_with(stored: Config, point: Point, deliberate: bool) -> Result | None:
    config, run = point.config, point.run
    if checkpoints := list_checkpoints(run.checkpoints):
        with suppress(DamagedError):  # the learner will fall back from it
            read_manifest(checkpoints[0])  # this refuses a newer format
    if not deliberate and "format" not in read_json(run.provenance):
        _keep_old_meanings(stored, config)
    result = read_result(run)
    is_over = result and result.status == "finished" and (config.stop, config.eval) == (stored.stop, stored.eval)
    _refuse_changes(stored, point, deliberate, bool(is_over))
    if config.env.strict:
        refuse_other_script(run, point.script)
    has_lost_them = not checkpoints and not config.ensemble.evolve.params  # a member may be about to get another's
    if has_lost_them and not is_over and run.policy.exists() and (not result or result.frames):
        raise ConfigError(
            f"The run in {run.path} has no checkpoint left, and would start again over its policies. Choose "
            f"another run_dir. init_from={run.path} starts from its weights."
        )
    if config.schedule_frames is None:
        is_following = follows_its_end(stored)
        config.schedule_frames = _schedule_length(config) if is_following else stored.schedule_frames
        if is_following and config.schedule_frames and checkpoints:  # a schedule that has begun never shrinks
            config.schedule_frames = max(config.schedule_frames, stored.schedule_frames or 0)
    return result if is_over else None


def follows_its_end(config: Config) -> bool:
    """Whether its schedules are as long as the run, and so stretch when that is extended."""
    return config.schedule_frames in (None, _schedule_length(config))


def _schedule_length(config: Config) -> int | None:
    """A run of unknown length gets the usual one, unless it would then stop learning."""
    return config.planned_frames or (None if _ending_at_zero(config) else USUAL_FRAMES)


def _ending_at_zero(config: Config) -> list[str]:
    """The keys of the schedules that stop learning at their end."""
    algorithm = config.algorithm
    keys = [key for key in ("lr_schedule", "clip_schedule") if getattr(algorithm, key, None) in FALLING]
    return [key for key in keys if not (key == "lr_schedule" and algorithm.lr_end)]


def _keep_old_meanings(stored: Config, config: Config) -> None:
    """The command that began a run of an earlier format still carries it on."""
    defaults = Config(OnPolicy())
    for key in KEPT_AS_IT_WAS:
        *parents, name = key.split(".")
        old, new, default = (functools.reduce(getattr, parents, each) for each in (stored, config, defaults))
        if not (hasattr(old, name) and hasattr(new, name)):  # it is another algorithm's
            continue
        if getattr(new, name) == getattr(default, name) and (
            key != "agents.policies" or isinstance(stored.agents.policies, dict)
        ):
            setattr(new, name, getattr(old, name))
    today = type(config.algorithm)()
    bases = [getattr(base, "name", "") for base in type(today).__mro__]
    for name, earlier in next((EARLIER_DEFAULTS[base] for base in bases if base in EARLIER_DEFAULTS), {}).items():
        is_left_to_default = getattr(config.algorithm, name) == getattr(today, name)
        if is_left_to_default and getattr(stored.algorithm, name, None) == earlier:
            setattr(config.algorithm, name, earlier)


def _refuse_changes(stored: Config, point: Point, deliberate: bool, is_over: bool) -> None:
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
        raise ConfigError(f"{told(fixed)}. A folder holds one experiment. {fix}.")
    if deliberate:
        return
    # A finished run would answer for this one, however else it was trained.
    own = (*OF_THE_EXPERIMENT, *(("topology.", "callbacks") if is_over else ()))
    if keys := [key for key in changed if key.startswith(own) and not INCIDENTAL.fullmatch(key)]:
        changes = [f"{key.removesuffix('.name')}={as_typed(changed[key][1])}" for key in keys]
        command = shlex.join(["rlexp", "resume", str(point.run.path), *changes])
        raise ConfigError(f"{told(keys)}. For a new run, choose another run_dir. To change this one, say: {command}")


def notes(config: Config) -> list[str]:
    """Lines for the start of a run: when it stops, and settings that may not do what the user expects."""
    found = [_stop_conditions(config.stop)]
    length = config.schedule_frames or 0
    for key in _ending_at_zero(config) if length < (config.planned_frames or math.inf) else ():
        found.append(
            f"algorithm.{key} reaches 0 at schedule_frames={length}, and the policy learns next to nothing from there "
            f"on. schedule_frames={config.planned_frames or 2 * length} stretches it, and "
            f"algorithm.{key}=constant ends it."
        )
    roles = config.launcher.learner, config.launcher.collector
    if config.launcher.name == "local" and any(role.partition or role.account or role.qos for role in roles):
        found.append("The config names SLURM resources, but this runs on this machine. launcher=slurm submits it.")
    return found


def _stop_conditions(stop: StopConfig) -> str:
    limits = [f"stop.{key}={limit:.15g}" for key, limit in vars(stop).items() if limit is not None]
    if len(limits) == 1:
        return f"Training stops at {limits[0]}."
    return f"Training stops at the first of {' and '.join(limits)}."
