"""Sending the `env_fn` of `train_ensemble`, which is a Python object and has no import path, to the members."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle

from rlexp.core.errors import ConfigError
from rlexp.run.directory import find_runs
from rlexp.run.files import write_atomic
from rlexp.run.identity import ENV_FN_FILE, identity_of_pickle, other_env_refusal


def store_env_fn(factory: Callable[[], Any], folder: Path) -> Path:
    """Pickle the function into a private folder, and return the file's path."""
    try:
        data = cloudpickle.dumps(factory)
    except Exception as error:
        raise ConfigError(f"env_fn cannot be sent to the members: {error}. Make the simulator inside it.") from error
    file = folder / ENV_FN_FILE
    if file.exists() and find_runs(folder.parent) and identity_of_pickle(file.read_bytes()) != identity_of_pickle(data):
        raise other_env_refusal(folder.parent, "env_fn")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    write_atomic(file, data)
    return file


def env_fn(pickle: str) -> Any:
    return cloudpickle.loads(Path(pickle).read_bytes())()
