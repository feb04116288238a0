"""Atomic writes, which a reader sees whole or not at all, and reads that see what other machines have written."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yields a draft, which then replaces the file in one step. If `durable`, that survives a power cut."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    try:
        yield draft
        if durable:
            flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomic(path: Path, data: bytes, *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as draft:
        draft.write_bytes(data)


def flush(path: Path) -> None:
    """Force a file, or a folder's list of names, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def refresh(folder: Path) -> None:
    """NFS remembers for up to a minute that a name was missing, or which file it had. Opening its folder ends that."""
    with suppress(OSError):
        os.close(os.open(folder, os.O_RDONLY))


def exists(path: Path) -> bool:
    """For a file that another machine may have just written."""
    refresh(path.parent)
    return os.path.exists(path)


def write_json(path: Path, value: Any, *, durable: bool = True) -> None:
    write_atomic(path, (json.dumps(value, indent=2) + "\n").encode(), durable=durable)


def read_json(path: Path) -> dict[str, Any]:
    """The object in `path`; empty if the file is not there yet, or did not survive a power cut."""
    for _ in range(2):  # on NFS, a read fails if the file is replaced during it
        refresh(path.parent)
        try:
            return json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            break
        except OSError:
            continue
    return {}
