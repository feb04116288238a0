"""Sharing translations between the runs of a study.

Each run still records its own function. Code is taken only for a recording that is the same in every operation, shape
and constant, so it is the code that the run would have made. The folder is the launcher's, and ends with it.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from rlexp.nn.rows.assembly import Code
from rlexp.nn.rows.trace import Recording
from rlexp.system.process import TRANSLATIONS

ARRAYS = ("instructions", "table", "constants")


def shared(recording: Recording, settings: object, make: Callable[[], Code]) -> Code:
    """`settings` is whatever else `make` depends on."""
    if not (folder := os.environ.get(TRANSLATIONS)):
        return make()
    # Where a tensor was found differs from process to process, and is not part of the code.
    memories = [(each.size, each.dtype, each.constant, each.found is None) for each in recording.memories]
    described = repr([memories, recording.operations, recording.outputs, settings])
    file = Path(folder, hashlib.sha256(described.encode()).hexdigest())
    with suppress(OSError, SafetensorError):
        stored: dict[str, Any] = load(file.read_bytes())
        return Code(**{name: x if name in ARRAYS else x.tolist() for name, x in stored.items()})
    code = make()
    with suppress(OSError):
        draft = file.with_suffix(f".{os.getpid()}")
        draft.write_bytes(save({name: np.asarray(x) for name, x in vars(code).items()}))
        draft.replace(file)
    return code
