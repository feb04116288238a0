"""Building a config from stored values, and the reverse."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from rlexp.algorithms import ALGORITHMS
from rlexp.config.fields import build
from rlexp.config.references import conceal, reveal
from rlexp.config.schema import GROUPS, Config
from rlexp.core.errors import ConfigError, suggest
from rlexp.run.migrations import with_earlier_noise

OPTIONS = {"algorithm": ALGORITHMS, **GROUPS}


def _option(group: str, name: str) -> type:
    if name not in OPTIONS[group]:
        raise ConfigError(f"There is no {group} called {name}. {suggest(name, OPTIONS[group])}")
    return OPTIONS[group][name]


def build_option(group: str, values: Mapping[str, Any]) -> Any:
    cls = _option(group, str(values.get("name")))
    return build(cls, with_earlier_noise(values, [field.name for field in dataclasses.fields(cls)]), f"{group}.")


def switch_option(group: str, values: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Switch `group` to the option `name`, keeping the values of the keys that both options have."""
    old, new = (
        {each.name: each.type for each in dataclasses.fields(_option(group, x))} for x in (values["name"], name)
    )
    kept = {key: value for key, value in values.items() if key in new and new[key] == old.get(key)}
    return dataclasses.asdict(_option(group, name)()) | kept | {"name": name}


def build_config(stored: Mapping[str, Any]) -> Config:
    values, references = reveal(stored)
    options = {group: build_option(group, values[group]) for group in OPTIONS}
    return build(Config, {**values, **options, "references": references})


def config_values(config: Config) -> dict[str, Any]:
    """As they may be stored, logged or sent: what has come from the environment is a reference again."""
    values = dataclasses.asdict(config)
    del values["references"]
    return conceal(values, config.references)
