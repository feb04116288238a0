"""Distributed reinforcement learning, configured with Hydra.

The names in `__all__` are the public Python surface; every other module is internal. Each name loads on
first use, so `import rlexp` imports neither torch nor Hydra.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlexp import extend, runtime
    from rlexp.algorithms import register_algorithm
    from rlexp.cli.api import train, train_ensemble
    from rlexp.core.errors import ConfigError, RequestRefused, RunFinished
    from rlexp.external.client import PolicyClient
    from rlexp.own_loop.collector import DistributedCollector
    from rlexp.own_loop.launcher import delayed_launcher
    from rlexp.run.result import Result
    from rlexp.training.saved_policy import load_policy

_HOMES = {
    "ConfigError": "rlexp.core.errors",
    "DistributedCollector": "rlexp.own_loop.collector",
    "delayed_launcher": "rlexp.own_loop.launcher",
    "PolicyClient": "rlexp.external.client",
    "RequestRefused": "rlexp.core.errors",
    "Result": "rlexp.run.result",
    "RunFinished": "rlexp.core.errors",
    "load_policy": "rlexp.training.saved_policy",
    "register_algorithm": "rlexp.algorithms",
    "train": "rlexp.cli.api",
    "train_ensemble": "rlexp.cli.api",
}
__all__ = [
    "ConfigError",
    "DistributedCollector",
    "PolicyClient",
    "RequestRefused",
    "Result",
    "RunFinished",
    "delayed_launcher",
    "extend",
    "load_policy",
    "register_algorithm",
    "runtime",
    "train",
    "train_ensemble",
]


def __getattr__(name: str) -> Any:
    if name in ("extend", "runtime"):
        return importlib.import_module(f"rlexp.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'rlexp' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
