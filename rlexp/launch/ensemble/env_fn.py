"""Sending the `env_fn` of `train_ensemble`, which is a Python object and has no import path, to the members."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle

from rlexp.core.errors import ConfigError
from rlexp.run.files import write_atomic

ENV_FN_ID = "rlexp.launch.shipped:env_fn"  # the `env.id` of such runs, which cannot change when one is resumed


def store_env_fn(factory: Callable[[], Any], folder: Path) -> Path:
    """Pickle the function into a private folder, and return the file's path."""
    try:
        data = cloudpickle.dumps(factory)
    except Exception as error:
        raise ConfigError(f"env_fn cannot be sent to the members: {error}. Make the simulator inside it.") from error
    folder.mkdir(0o700, parents=True, exist_ok=True)
    write_atomic(folder / "env_fn.pkl", data)
    return folder / "env_fn.pkl"


def env_fn(pickle: str) -> Any:
    return cloudpickle.loads(Path(pickle).read_bytes())()
