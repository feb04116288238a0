"""Distributed reinforcement learning, configured with Hydra.

The names in `__all__` are the public Python surface; every other module is internal. Each name loads on
first use, so `import rlexp` imports neither torch nor Hydra.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlexp.cli.api import train
    from rlexp.core.errors import ConfigError
    from rlexp.run.result import Result
    from rlexp.training.saved_policy import load_policy

_HOMES = {
    "ConfigError": "rlexp.core.errors",
    "Result": "rlexp.run.result",
    "load_policy": "rlexp.training.saved_policy",
    "train": "rlexp.cli.api",
}
__all__ = ["ConfigError", "Result", "load_policy", "train"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rlexp' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
