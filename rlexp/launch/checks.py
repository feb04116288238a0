"""Checks before any job starts: the config against the env, this machine and SLURM. Few of them import torch."""

import collections
import dataclasses
import os
import re
import shutil
import socket
import warnings
from pathlib import Path
from typing import Any

from rlexp.agents.teams import probe, team_configs
from rlexp.algorithms.config import Student, check_algorithm
from rlexp.config.references import unset_refusal
from rlexp.config.schema import Config, ExternalConfig, Resources
from rlexp.core.errors import ConfigError, EnvHungError, EnvInterruptedError
from rlexp.core.roster import Roster, Team
from rlexp.core.spaces import Spaces
from rlexp.datasets import open_dataset
from rlexp.datasets.npz import NpzFile
from rlexp.envs import require_same_spaces
from rlexp.envs.diagnostics import refuse_held_masks, refuse_wide_bounds
from rlexp.envs.simulators.finding import check_simulator
from rlexp.experiment.building import config_values
from rlexp.experiment.compatibility import check_config
from rlexp.experiment.evolving_keys import extremes, refuse_keys_of_the_start
from rlexp.launch.backend import worker_indices
from rlexp.launch.memory_limits import (
    check_batch_fits,
    check_dataset_fits,
    check_network_fits,
    check_replay_fits,
    check_sizes,
    memory_here,
)
from rlexp.launch.point import Point
from rlexp.launch.provenance import code_folders
from rlexp.launch.recorded_env import check_recorded_env
from rlexp.run.identity import ENV_FN_ID
from rlexp.run.manifest import list_checkpoints
from rlexp.run.stored_spaces import keep_stored_spaces
from rlexp.system import watchdog
from rlexp.system.importing import import_user_code, require
from rlexp.training.callbacks import CURRICULUM, find_callback
from rlexp.transport.network import listening_interface

ROLES = {"learner": "device", "collector": "collector_device"}

Probed = dict[str, Spaces | Roster | None]
"""The envs that have been tried and the datasets that have been read, so that later checks need not repeat that."""


def check_points(points: list[Point], may_make_env: bool = True, probed: Probed | None = None) -> None:
    spaces = {} if probed is None else probed
    for point in points:
        config = point.config
        stored = point.run.stored_spaces() if list_checkpoints(point.run.checkpoints) else None
        if (
            stored and config.env.action_mask == "auto"
        ):  # as the learner will find, but the stored config stays as it is
            config = dataclasses.replace(config, env=dataclasses.replace(config.env))
            keep_stored_spaces(config, stored)
        try:
            import_user_code(config.imports, code_folders(point.run))
            check_config(config)
            check_sizes(config)
            if not stored:
                refuse_keys_of_the_start(config)
            is_for_jobs_only = config.env.only_on_collectors or config.has_simulator or config.env.id == ENV_FN_ID
            hindsight = config.algorithm.hindsight
            use_of_demos = config.demos and (config.demos, config.is_offline, bool(stored))
            env = repr([config.env, config.eval_env, config.agents, use_of_demos, hindsight])
            if stored and config.env.name == "none":  # its dataset may have grown
                spaces[env := str(point.run.path)] = Spaces.from_json(stored)
            if env not in spaces and may_make_env and not is_for_jobs_only:
                spaces[env] = _probe(config, is_fresh=not stored)
            _check(point, spaces.get(env))
            if config.demos and f"read {env}" not in spaces:
                _read_through(config, spaces.get(env))
                spaces[f"read {env}"] = None
        except ConfigError as error:
            raise ConfigError(f"At {point.label}: {error}" if point.swept else str(error)) from error
    first = points[0].config.launcher
    for key in ("name", "max_parallel", "wait", "dry_run", "pack"):
        if any(getattr(point.config.launcher, key) != getattr(first, key) for point in points):
            name = f"launcher.{key}".removesuffix(".name")
            raise ConfigError(f"{name} holds for a whole sweep. Give it one value.")
    if first.name == "slurm" and first.pack and any(point.config.launcher.learner != first.learner for point in points):
        raise ConfigError("Packed runs share their jobs. Give each key of launcher.learner one value.")
    for group in ("transport", "topology"):
        ports = [port for point in points if (port := getattr(getattr(point.config, group), "port", None))]
        if len(set(ports)) < len(ports) and first.max_parallel != 1:
            raise ConfigError(f"Runs cannot share a {group}.port. Leave it out, or add launcher.max_parallel=1.")


def _probe(config: Config, is_fresh: bool) -> Spaces | Roster:
    try:
        # Python's warnings are left for the jobs to log.
        with warnings.catch_warnings(action="ignore"), watchdog.watching(config_values(config), "The launcher"):
            spaces: Any = probe(config, config.env, tries_goals=bool(config.algorithm.hindsight))
            if config.eval_env != config.env:
                require_same_spaces(spaces, _probe_evaluation(config))
            if config.demos and is_fresh:
                open_dataset(config.demos).check_fit(spaces)
                check_recorded_env(config, spaces)
            return spaces
    except EnvHungError as error:
        raise ConfigError(str(error)) from error
    except EnvInterruptedError:
        raise KeyboardInterrupt from None


def _probe_evaluation(config: Config) -> Any:
    try:
        return probe(config, config.eval_env)
    except ConfigError as error:
        raise ConfigError(f"With eval.wrappers and eval.env_kwargs: {error}") from error


def _check_policy(config: Config, spaces: Spaces, agents: int) -> None:
    """`agents` is how many the policy plays in each env."""
    for each in (config, *extremes(config)):
        check_algorithm(each.algorithm, spaces, each.batch_frames * agents)
    refuse_held_masks(spaces, config.env)
    check_batch_fits(config, spaces, agents)
    taken = 0.0
    if config.demos:
        (dataset := open_dataset(config.demos)).check_fit(spaces)
        taken = check_dataset_fits(config, dataset, spaces)
    check_network_fits(config, spaces)
    check_replay_fits(config, spaces, agents, taken)
    if config.algorithm.encoder:
        config.algorithm.make_encoder("critic_encoder", spaces, "critic")
    if config.algorithm.has_modules:
        from rlexp.training.network_checks import try_networks

        try_networks(config.algorithm, spaces)
    is_own = not type(config.algorithm).__module__.startswith("rlexp.")
    if is_own and (spaces.masks or config.algorithm.has_memory or config.algorithm.critic_only):
        import torch

        from rlexp.algorithms.policy import check_policy

        check_policy(config.algorithm, config.algorithm.make_policy(spaces, torch.device("cpu")))


def _read_through(config: Config, spaces: Any) -> None:
    """Damage may be anywhere in a dataset. With no `spaces`, since the env is not made here, its own are used."""
    dataset = open_dataset(str(config.demos))
    if spaces is None and isinstance(dataset, NpzFile):  # only the env can say what its actions are
        return
    check_dataset_fits(config, dataset, spaces := spaces or dataset.spaces())
    if dataset.bytes_to_read < memory_here() / 2:  # a login node may be smaller than the job's
        collections.deque(dataset.pieces(spaces, config.demo_clip), maxlen=0)


def _check_spaces(point: Point, spaces: Spaces | Roster) -> None:
    config = point.config
    is_fresh = not list_checkpoints(point.run.checkpoints)
    teams = spaces.teams if isinstance(spaces, Roster) else {"": Team(["the agent"], spaces)}
    for name, own in (team_configs(config, spaces) if isinstance(spaces, Roster) else {"": config}).items():
        _check_policy(own, teams[name].spaces, len(teams[name].agents))
        if is_fresh and not config.init_from:
            refuse_wide_bounds(teams[name].spaces, config.env)
        if config.init_from and is_fresh:
            from rlexp.training.restore import read_initial_weights

            read_initial_weights(own, teams[name].spaces, name)
    for name, source in config.agents.fixed.items():
        if source != "random" and is_fresh:
            from rlexp.agents.team_learner import read_fixed

            read_fixed(source, name, teams[name])


def _check(point: Point, spaces: Spaces | Roster | None) -> None:
    config = point.config
    if spaces:
        _check_spaces(point, spaces)
    if config.has_simulator and not config.env.only_on_collectors:
        check_simulator(config.env)
    if isinstance(config.algorithm, Student) and not list_checkpoints(point.run.checkpoints):
        _check_teacher(str(config.algorithm.teacher), spaces)
    if config.algorithm.symmetry:
        from rlexp.algorithms.symmetry import find_symmetry

        find_symmetry(config.algorithm.symmetry)
    if config.algorithm.optimizer != "adam" or config.algorithm.optimizer_kwargs:
        from rlexp.algorithms.learner import optimizer_settings
        from rlexp.nn.optimizers import check_optimizer

        check_optimizer(optimizer_settings(config.algorithm))
    for path in config.callbacks:
        if hasattr(find_callback(path), CURRICULUM) and not config.can_set_env_attributes:
            raise ConfigError(f"The callback {path} has {CURRICULUM}, which needs envs that rlexp steps, as env=gym.")
    if config.logger.name == "tensorboard":
        require("tensorboard", "logger=tensorboard", "tensorboard")
    for role, key in ROLES.items():
        _check_device(config, role, key)
    check_launcher(point)


def _check_teacher(source: str, spaces: Any) -> None:
    """Where the env is not made here, the teacher is tried on its own spaces."""
    from rlexp.algorithms.student import Teacher
    from rlexp.training.teaching import read_teacher, teacher_in

    policy = teacher_in(read_teacher(source)).policy()
    Teacher(policy, spaces or policy.spaces)


def check_launcher(point: Point) -> None:
    unused = ("vars",) if point.config.launcher.name == "slurm" else ("vars", "launcher")
    for reference in point.config.references:
        if reference.is_unset and reference.place[0] not in unused:
            raise unset_refusal(reference)
    if isinstance(topology := point.config.topology, ExternalConfig):
        _check_certificate(topology)
    (_check_slurm if point.config.launcher.name == "slurm" else _check_local)(point)
    _check_folder(point.run.path)


def _check_certificate(topology: ExternalConfig) -> None:
    if topology.certificate:
        from rlexp.external.certificates import given_context

        given_context(topology.certificate, topology.private_key)
    elif topology.private_key:
        raise ConfigError("topology.private_key needs topology.certificate. Give both, or neither.")


def _check_device(config: Config, role: str, key: str) -> None:
    name = getattr(config, key)
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d*))?", name):
        raise ConfigError(f"{key} cannot be {name}. Choose auto, cpu, cuda, or one GPU such as cuda:1.")
    if not name.startswith("cuda"):
        return
    if config.launcher.name == "local":
        from rlexp.nn.devices import resolve_device

        resolve_device(key, name)
        return
    role = role if config.topology.remote else "learner"
    if not _asks_for_gpu(getattr(config.launcher, role)):
        raise ConfigError(
            f"{key}={name} needs a GPU, but the {role} job asks SLURM for none. "
            f"Add launcher.{role}.gpus_per_node=1, or use {key}=cpu."
        )


def _asks_for_gpu(resources: Resources) -> bool:
    extra = resources.additional_parameters
    return bool(resources.gpus_per_node) or "gpu" in str(extra.get("gres")) or any(k.startswith("gpus") for k in extra)


def _check_local(point: Point) -> None:
    launcher = point.config.launcher
    if launcher.dry_run or not launcher.wait:
        override = "launcher.dry_run=true" if launcher.dry_run else "launcher.wait=false"
        raise ConfigError(f"{override} is about SLURM's jobs. Add launcher=slurm, or leave it out.")
    if match := re.search(r"%[jtAa]", str(point.run.path)):
        raise ConfigError(f"submitit would expand the {match[0]} in {point.run.path}. Choose another run_dir.")
    listening_interface(point.config.transport, launcher.name)
    if isinstance(topology := point.config.topology, ExternalConfig):
        for port in range(topology.port, topology.port + topology.collectors) if topology.port else [0]:
            try:
                socket.create_server((host := topology.host or "127.0.0.1", port)).close()
            except (OSError, OverflowError, TypeError) as error:
                raise ConfigError(
                    f"A gateway cannot listen on {host}:{port}: {error}. Change topology.host or topology.port."
                ) from error


def _check_slurm(point: Point) -> None:
    launcher = point.config.launcher
    if not launcher.dry_run and not all(map(shutil.which, ("sbatch", "squeue", "srun"))):
        raise ConfigError("launcher=slurm needs sbatch, which is not on PATH. Use a login node, or launcher=local.")
    if match := re.search(r"[%\\\n\r]", str(point.run.path)):
        raise ConfigError(f"SLURM cannot write logs to a path with {match[0]!r} in it. Choose another run_dir.")
    if launcher.pack and (worker_indices(point.config) or point.config.topology.learners > 1):
        fix = "topology=inline" if point.config.topology.remote else "one learner, and with no evaluator job"
        raise ConfigError(f"launcher.pack is for runs of one process. Train with {fix}, or say launcher.pack=null.")
    for role in ROLES:
        values = vars(getattr(launcher, role))
        for key, value in [*values.items(), *values["additional_parameters"].items()]:
            if not re.fullmatch(r"[\w-]+", key) or (isinstance(value, str) and not value.isprintable()):
                raise ConfigError(f"sbatch cannot take {key}={value!r} from launcher.{role}. Write it on one line.")


def _check_folder(path: Path) -> None:
    nearest = next(folder for folder in (path, *path.parents) if os.path.lexists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise ConfigError(f"Cannot make {path}: {nearest} is not a folder that you may write. Choose another run_dir.")
