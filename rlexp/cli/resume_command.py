"""The commands that start from a stored config: `resume` and `rerun`."""

import dataclasses
import os
import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from rlexp.algorithms.config import OwnLoop
from rlexp.cli.overrides import PARSER, TEXT_KEYS, apply, normalize
from rlexp.cli.parser import Parser
from rlexp.cli.resolving import to_config
from rlexp.cli.summary import Launched
from rlexp.config.references import as_interpolations, reveal, without_keys
from rlexp.config.schema import Config, EvolveConfig
from rlexp.core.errors import ConfigError
from rlexp.experiment.building import OPTIONS, build_config, switch_option
from rlexp.launch.display import Display
from rlexp.launch.ensemble.members import expand
from rlexp.launch.fan_out import launch
from rlexp.launch.jobs import load_code
from rlexp.launch.point import Point, new_folder
from rlexp.launch.resume import follows_its_end
from rlexp.launch.run_queue import RunQueue
from rlexp.run.directory import RunDirectory, find_runs, require_runs
from rlexp.run.files import read_json
from rlexp.run.wandb_fetch import is_wandb_name, local_path
from rlexp.run.wandb_restore import restore_run
from rlexp.run.wandb_settings import read_settings
from rlexp.search.journal import Journal
from rlexp.system.importing import import_user_code
from rlexp.system.signals import Interrupt


def resume(arguments: list[str], interrupt: Interrupt, display: Display) -> Launched:
    parser = Parser("rlexp resume", description="Carry a run, or a sweep's unfinished runs, on from their checkpoints.")
    parser.add_argument("dir", help="the folder of a run, sweep, ensemble or search; or wandb:ENTITY/PROJECT/RUN_ID")
    parser.add_argument("overrides", nargs="*", default=[], help="changes, such as stop.frames=2e6 or launcher=slurm")
    flags = parser.parse_args(arguments)
    if is_wandb_name(flags.dir):
        _restore_from_wandb(flags, display)
    folder = RunDirectory(flags.dir).path
    if journal := Journal.read(RunDirectory(folder)):
        from rlexp.cli.tune import resume_search

        return resume_search(journal, flags.overrides, interrupt, display)
    runs = require_runs(flags.dir)
    if any(_is_sweep(line) or line.lstrip("+").startswith("ensemble.members=") for line in flags.overrides):
        raise ConfigError(f"resume adds no runs. {_how_to_grow(folder, runs[0], flags.overrides)}")
    overrides = [normalize(each, sweeping=False) for each in flags.overrides]
    within = None if runs[0].path == folder else folder
    command = ["resume", *arguments]
    wandb = read_settings()
    points = []
    for run in runs:
        swept = read_json(run.provenance).get("swept", [])
        points.append(Point(_resumed_config(run, overrides), run, swept, within, command, wandb=wandb))
    with RunQueue(interrupt, display) as queue:
        return Launched(folder, list(zip(points, launch(points, queue, resuming=True), strict=True)))


def _restore_from_wandb(flags: Namespace, display: Display) -> None:
    """Put the run's folder in the place of its name. `run_dir` may say where that goes."""
    places = [each for each in flags.overrides if each.lstrip("+").startswith("run_dir=")]
    run_dir = PARSER.parse_override(normalize(places[-1], sweeping=False)).value() if places else None
    flags.dir = str(restore_run(flags.dir, str(run_dir) if run_dir else None, display.say).path)
    flags.overrides = [each for each in flags.overrides if each not in places]


def _resumed_config(run: RunDirectory, overrides: list[str]) -> Config:
    """Unless the command gives the schedules a length, `prepare_resume` does."""
    return changed_config(run, ["schedule_frames=null", *overrides])


def _is_sweep(argument: str) -> bool:
    line = normalize(argument, sweeping=True)
    return line.partition("=")[0] not in TEXT_KEYS and PARSER.parse_override(line).is_sweep_override()


def _how_to_grow(folder: Path, run: RunDirectory, overrides: list[str]) -> str:
    """The command that made the runs, with these overrides in place of its own."""
    if run.path == folder:
        return "For several values, start a sweep with -m in a new run_dir."
    first = read_json(run.provenance)
    added = [*overrides, f"run_dir={folder}"]
    keys = {each.lstrip("+").partition("=")[0] for each in added}
    command = [each for each in first.get("command", []) if each.lstrip("+").partition("=")[0] not in keys]
    if any(map(_is_sweep, overrides)) and not first.get("swept"):
        return "To add members, repeat the ensemble's command with its run_dir and a higher ensemble.members."
    return f"This runs only what is missing: {shlex.join(['rlexp', *command, *added])}"


def rerun(arguments: list[str], interrupt: Interrupt, display: Display) -> Launched:
    parser = Parser("rlexp rerun", description="Start a fresh run from the config that another run has stored.")
    parser.add_argument("dir", help="the folder of one run, or wandb:ENTITY/PROJECT/RUN_ID")
    parser.add_argument(
        "overrides", nargs="*", default=[], help="changes, such as seed=1; run_dir names the new folder"
    )
    flags = parser.parse_args(arguments)
    folder = local_path(flags.dir)
    if (old := require_runs(folder)[0]).path != RunDirectory(folder).path:
        raise ConfigError(f"{flags.dir} holds several runs. Name one, such as {old.path}.")
    if several := next(filter(_is_sweep, flags.overrides), None):
        raise ConfigError(
            f"{several} is several values, and rerun starts one run. For a sweep from this config, say: "
            + shlex.join(["rlexp", "-m", "--config-path", str(old.path), "run_dir=null", *flags.overrides])
        )
    own = ["run_dir=null", "ensemble.members=null"]
    if follows_its_end(changed_config(old, [])):
        own.append("schedule_frames=null")
    if read_json(old.provenance).get("place"):  # it leaves its sweep's group
        own.append("logger.group=null")
    config = changed_config(old, [*own, *(normalize(each, sweeping=False) for each in flags.overrides)], is_fresh=True)
    if not config.ensemble.members:  # a member of a population goes on alone, with the settings that it ended with
        config.ensemble.evolve = EvolveConfig()
    run = RunDirectory(config.run_dir or new_folder(str(config.name)))
    if find_runs(run.path):
        raise ConfigError(f"{run.path} holds a run already, and rerun starts a fresh one. Choose another run_dir.")
    points = expand(Point(config, run, command=["rerun", *arguments], script=read_json(old.script)))
    with RunQueue(interrupt, display) as queue:
        return Launched(run.path, list(zip(points, launch(points, queue), strict=True)))


def changed_config(run: RunDirectory, overrides: list[str], is_fresh: bool = False) -> Config:
    values: dict[str, Any] = run.read_config()
    if values["algorithm"]["name"] == OwnLoop.name:
        raise ConfigError(f"{run.path} ran a training loop of your own, which has no checkpoint. Run its script again.")
    load_code(run)
    parsed = [PARSER.parse_override(line) for line in overrides]
    for override in parsed:
        if (key := override.key_or_group) == "experiment" or (key == "run_dir" and not is_fresh):
            raise ConfigError(f"This command takes the run's own config and folder. Leave out {key}=.")
        if key == "imports" and isinstance(modules := override.value(), list):
            import_user_code(modules, [os.getcwd()])
    for override in parsed:
        key = override.key_or_group
        if key in OPTIONS:
            values[key] = switch_option(key, values[key], str(override.value()))
    values = without_keys(
        values, [override.key_or_group for override in parsed if override.key_or_group not in OPTIONS]
    )
    unset = [each for each in reveal(values)[1] if each.is_unset]
    composed = OmegaConf.structured(build_config(as_interpolations(values, apart_from=unset)))
    for override in parsed:
        if override.key_or_group not in OPTIONS:
            apply(composed, override)
    config = to_config(composed)
    return dataclasses.replace(config, references=[*config.references, *unset])
