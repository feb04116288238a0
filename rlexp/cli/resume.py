"""`rlexp resume DIR [overrides]`."""

from typing import Any

from omegaconf import OmegaConf

from rlexp.algorithms.config import OwnLoop
from rlexp.cli.arguments import Parser
from rlexp.cli.composer import to_config
from rlexp.cli.overrides import PARSER, apply, escape, normalize
from rlexp.cli.summary import Outcome
from rlexp.config.building import OPTIONS, build_config, switch_option
from rlexp.config.schema import Config
from rlexp.core.errors import ConfigError
from rlexp.core.importing import import_user_code
from rlexp.core.signals import Interrupt
from rlexp.launch.display import Display
from rlexp.launch.fan_out import launch
from rlexp.launch.point import Point
from rlexp.launch.provenance import code_folders
from rlexp.run.directory import RunDirectory, require_runs
from rlexp.run.files import read_json


def resume(arguments: list[str], interrupt: Interrupt, display: Display) -> Outcome:
    parser = Parser("rlexp resume", description="Carry a run, or a sweep's unfinished runs, on from their checkpoints.")
    parser.add_argument("dir", help="the folder of a run, a sweep or an ensemble")
    parser.add_argument("overrides", nargs="*", default=[], help="changes, such as stop.frames=2e6 or launcher=slurm")
    flags = parser.parse_args(arguments)
    folder, runs = RunDirectory(flags.dir).path, require_runs(flags.dir)
    overrides = [normalize(each, sweeping=False) for each in flags.overrides]
    if any(line.startswith("ensemble.members=") for line in overrides):
        raise ConfigError("resume adds no members. Repeat the ensemble's command, with its run_dir and more members.")
    within, command = None if runs[0].path == folder else folder, ["resume", *arguments]
    points = [
        Point(changed_config(run, overrides), run, read_json(run.provenance).get("swept", []), within, command)
        for run in runs
    ]
    return Outcome(folder, list(zip(points, launch(points, interrupt, display, resuming=True), strict=True)))


def changed_config(run: RunDirectory, overrides: list[str]) -> Config:
    values: dict[str, Any] = run.read_config()
    if values["algorithm"]["name"] == OwnLoop.name:
        raise ConfigError(f"{run.path} ran a training loop of your own, which has no checkpoint. Run its script again.")
    import_user_code(values["imports"], code_folders(run))
    parsed = [PARSER.parse_override(line) for line in overrides]
    for override in parsed:
        if (key := override.key_or_group) in ("experiment", "run_dir"):
            raise ConfigError(f"resume takes the run's own config and folder. Leave out {key}=.")
        if key in OPTIONS:
            values[key] = switch_option(key, values[key], str(override.value()))
    composed = OmegaConf.structured(build_config(escape(values)))
    for override in parsed:
        if override.key_or_group not in OPTIONS:
            apply(composed, override)
    return to_config(composed)
