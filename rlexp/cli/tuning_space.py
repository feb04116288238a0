"""What `rlexp tune` searches: the user's ranges or the algorithm's own, checked before any trial starts."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from hydra.core.override_parser.types import Override

from rlexp.cli.overrides import PARSER
from rlexp.cli.sweep_ranges import read_range
from rlexp.cli.training import Training
from rlexp.config.schema import Config, ExternalConfig
from rlexp.core.errors import ConfigError
from rlexp.experiment.building import OPTIONS
from rlexp.experiment.same_setting import INCIDENTAL
from rlexp.search.ranges import Choice, Range

Check = Callable[[list[str]], Config]
"""Gives the config with these overrides, or refuses it as a launch would."""


def refuse_unsearchable(config: Config) -> None:
    launcher = config.launcher
    if config.ensemble.members or config.ensemble.evolve.params:
        raise ConfigError("tune trains one run for each trial, and --seeds for each finalist. Leave out ensemble.*.")
    if isinstance(config.topology, ExternalConfig) or config.env.name == "none":
        raise ConfigError("tune ranks trials by evaluating them, which needs an env that rlexp can step.")
    if launcher.dry_run or not launcher.wait:
        override = "launcher.dry_run=true" if launcher.dry_run else "launcher.wait=false"
        raise ConfigError(f"tune starts each trial once it has seen how others did. Leave out {override}.")
    if not config.planned_frames:
        raise ConfigError("tune compares trials at fractions of a run's length. Set stop.frames.")
    if config.stop.eval_return is not None:
        raise ConfigError(
            f"With stop.eval_return={config.stop.eval_return:g}, every good trial would end at about that return. "
            "Say stop.eval_return=null."
        )


def search_space(
    training: Training, given: list[Override], pinned: set[str], check: Check
) -> dict[str, tuple[str, Range]]:
    """Each key's range, as it was written and as it was read. `pinned` keys have one value on the command line."""
    untuned = check([])
    in_file = training.ranges_in_file()
    for fixed in (each for each in in_file if not each.is_sweep_override()):
        raise ConfigError(
            f"hydra.sweeper.params has {fixed.input_line}, which is no range. Move it among the settings."
        )
    ranges = {each.key_or_group: each for each in [*in_file, *given] if each.is_sweep_override()}
    if not ranges:
        return _own_space(training, untuned, pinned, check)
    for key in ranges:
        _refuse_key(key)
    space = {key: (_written(each), read_range(each, training.composed)) for key, each in ranges.items()}
    for key, (text, each) in space.items():
        others = {other: own for other, (_, own) in space.items() if other != key}
        for value in each.examples():
            if _task(_tried(key, text, value, others, check)) != _task(untuned):
                raise ConfigError(
                    f"{key} changes the task or its scoring, so its trials could not be compared. Sweep it with -m. "
                    "To vary the env in training alone, name evaluation's own value in eval.env_kwargs."
                )
    return space


def _written(override: Override) -> str:
    return str(override.input_line).partition("=")[2]


def _refuse_key(key: str) -> None:
    if key in (*OPTIONS, "experiment"):
        raise ConfigError(f"A search tunes the keys of one {key}. Run one search for each, and compare their reports.")
    if (
        key in ("seed", "run_dir")
        or key.startswith(("hydra", "eval."))
        or (INCIDENTAL.fullmatch(key) and key[:5] != "vars.")
    ):
        raise ConfigError(f"{key} is no setting to search. Give it one value.")


def _tried(key: str, text: str, value: str, others: Mapping[str, Range], check: Check) -> Config:
    """A value may need another key's, as `lr_end` needs a schedule. So it is also tried with the ends of the others."""
    refusals = []
    ends = [[f"{other}={each.examples()[end]}" for other, each in others.items()] for end in (0, -1) if others]
    for company in [[], *ends]:
        try:
            return check([*company, f"{key}={value}"])
        except ConfigError as error:
            refusals.append(error)
    raise ConfigError(f"The range {key}={text} includes {value}. {refusals[0]}")


def _task(config: Config) -> Any:
    env = config.eval_env
    scoring = dataclasses.replace(config.eval, every_frames=None, episodes=1)
    wrappers = env.wrappers if config.eval.reward == "wrapped" else [x for x in env.wrappers if "TimeLimit" in str(x)]
    return env.id, env.kwargs, env.schedule, env.max_episode_steps, wrappers, scoring, config.stop, config.agents.fixed


def _own_space(training: Training, untuned: Config, pinned: set[str], check: Check) -> dict[str, tuple[str, Range]]:
    """The algorithm's ranges, less what does not fit this run."""

    def fits(key: str, value: str) -> bool:
        try:
            check([f"{key}={value}"])
        except ConfigError:
            return False
        return True

    shipped: dict[str, str] = {}
    for cls in reversed(type(untuned.algorithm).__mro__):
        shipped |= {f"algorithm.{name}": text for name, text in vars(cls).get("search_ranges", {}).items()}
    space: dict[str, tuple[str, Range]] = {}
    for key in [key for key in shipped if key not in pinned]:
        each = read_range(PARSER.parse_override(f"{key}={shipped[key]}"), training.composed)
        fitting = tuple(value for value in each.examples() if fits(key, value))
        if len(fitting) == len(each.examples()):
            space[key] = shipped[key], each
        elif isinstance(each, Choice) and len(fitting) > 1:
            space[key] = f"choice({','.join(fitting)})", Choice(fitting)
    if not space:
        raise ConfigError("No key is left to search. Give one a range, as in 'algorithm.gamma=interval(0.9,0.999)'.")
    return space
