"""From stored values to a config, and from a config to a process that is ready to train."""

import ctypes
import dataclasses
import gc
import importlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from rlexp.algorithms import ALGORITHMS
from rlexp.core.config import GROUPS, Config
from rlexp.core.errors import ConfigError, suggest
from rlexp.core.settings import build

OPTIONS = {"algorithm": ALGORITHMS, **GROUPS}


def _option(group: str, name: str) -> type:
    if name not in OPTIONS[group]:
        raise ConfigError(f"There is no {group} called {name}. {suggest(name, OPTIONS[group])}")
    return OPTIONS[group][name]


def build_option(group: str, values: Mapping[str, Any]) -> Any:
    return build(_option(group, str(values.get("name"))), values, f"{group}.")


def switch_option(group: str, values: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The values of another option of `group`, keeping each of `values` that it has a key for."""
    defaults = dataclasses.asdict(_option(group, name)())
    return {key: values.get(key, default) for key, default in defaults.items()} | {"name": name}


def build_config(values: Mapping[str, Any]) -> Config:
    return build(Config, {**values, **{group: build_option(group, values[group]) for group in OPTIONS}})


def config_values(config: Config) -> dict[str, Any]:
    return dataclasses.asdict(config)


def import_user_code(modules: list[str], folders: Sequence[str] = ()) -> None:
    """Import `modules`, looking also in `folders`, now and for any later import."""
    sys.path += [folder for folder in folders if folder not in sys.path]
    for module in modules:
        try:
            importlib.import_module(module)
        except Exception as error:
            raise ConfigError(f"imports names {module}, which failed: {type(error).__name__}: {error}") from error


def import_quickly(*modules: str) -> None:
    """torch makes a million objects that never die. Searching them for cycles is a fifth of its import, and of exit."""
    if all(module in sys.modules for module in modules) or not gc.isenabled():
        return
    gc.disable()
    try:
        for module in modules:
            importlib.import_module(module)
        gc.freeze()
    finally:
        gc.enable()


@contextmanager
def tuned_torch(threads: int) -> Iterator[None]:
    """An explicit thread count, which also fixes the order of sums, and two cures for slow small networks."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which are many times slower
    with suppress(AttributeError):  # glibc would map and unmap each activation buffer, a sixth of a SAC update
        mallopt = ctypes.CDLL(None).mallopt
        mmap_threshold, trim_threshold = -3, -1
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 128 << 20)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)
