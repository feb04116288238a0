"""Atomic writes, which a reader sees whole or not at all, and locks that are released when their holder dies."""

import errno
import fcntl
import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlexp.core.errors import ConfigError


def write_atomic(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Replace a file in one step. With `durable` it is flushed to disk first, and so survives a power cut."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    try:
        temporary.write_bytes(data)
        if durable:
            flush(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Force a file, or a folder's list of names, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_json(path: Path, value: Any, *, durable: bool = True) -> None:
    write_atomic(path, (json.dumps(value, indent=2) + "\n").encode(), durable=durable)


def read_json(path: Path) -> dict[str, Any]:
    """The object in `path`; empty if the file is not there yet, or did not survive a power cut."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}


@contextmanager
def hold_lock(path: Path, refusal: str) -> Iterator[None]:
    """Hold `path` against other processes, or raise ConfigError(refusal)."""
    with path.open("a") as file:
        deadline = time.monotonic() + 0.5  # is_locked takes the lock for an instant
        while not _try_lock(file.fileno(), fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise ConfigError(refusal)
            time.sleep(0.05)
        yield


def is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except OSError as error:
        # Any other error is a cluster file system mounted without locks, which is no reason to refuse a run.
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True
