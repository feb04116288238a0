"""Turning a dict of Python values into overrides as they would be typed."""

import os
import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from rlexp.cli.overrides import escape, quoted
from rlexp.config.building import OPTIONS
from rlexp.core.errors import ConfigError


def as_overrides(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Keys may be dotted or nested. A group takes its option's name, or a dict with that as `name`."""
    for key, value in values.items():
        key = prefix[:-1] if key == "name" and prefix[:-1] in OPTIONS else f"{prefix}{key}"
        if isinstance(value, Mapping) and value:
            yield from as_overrides(value, f"{key}.")
        elif key.lstrip("+") in (*OPTIONS, "experiment") and isinstance(value, str):
            yield f"{key}={value}"
        elif not isinstance(value, Mapping):
            yield f"{key}={as_text(value, key)}"


def as_text(value: Any, key: str) -> str:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, int | float):
        return repr(value)
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, os.PathLike):
        return quoted(escape(os.fspath(value)))
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{name}:{as_text(item, key)}" for name, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(as_text(item, key) for item in value)}]"
    with suppress(AttributeError, ValueError, ImportError):
        if pkgutil.resolve_name(path := f"{value.__module__}:{value.__qualname__}") is value:
            return quoted(path)
    raise ConfigError(
        f"{key} cannot hold {value!r}. A config holds plain values, and classes and functions that have a name at "
        "the top of a module or a script. For any other object, make the env with it in env_fn."
    )
