"""Locks that are released when their holder dies.

Each is an `flock` on a file that also names its holder. The name decides where `flock` cannot: Lustre may be mounted
without locks, and NFSv3 keeps the lock of a node that has died.
"""

import errno
import fcntl
import json
import os
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psutil

from rlexp.core.errors import ConfigError
from rlexp.run.files import read_json

IN_PACK = "RLEXP_IN_PACK"  # set in a packed job, whose runs are local jobs to submitit


def this_process() -> dict[str, Any]:
    me = {"host": socket.gethostname(), "pid": os.getpid(), "since": psutil.Process().create_time()}
    if (os.environ.get("SUBMITIT_EXECUTOR") == "slurm" or IN_PACK in os.environ) and "SLURM_JOB_ID" in os.environ:
        me |= {"job": os.environ["SLURM_JOB_ID"], "restart": int(os.environ.get("SLURM_RESTART_COUNT", 0))}
    return me


def lives_here(who: Mapping[str, Any]) -> bool:
    """Whether a process that `this_process` has described is running on this machine."""
    try:
        process = psutil.Process(who["pid"])
        is_same = who["host"] == socket.gethostname() and abs(process.create_time() - who["since"]) < 2
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


@contextmanager
def hold_lock(path: Path, refusal: str, wait_s: float = 0.5) -> Iterator[None]:
    """Hold `path` against other processes, or raise ConfigError(refusal). `is_locked` takes it for an instant."""
    me = this_process()
    deadline = time.monotonic() + wait_s
    if _is_earlier_start(read_json(path), me):
        path.unlink()
    with path.open("a") as file:
        while _is_taken(path, file, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise ConfigError(refusal + advice_if_dead(path))
            time.sleep(0.05)
        file.truncate(0)
        print(json.dumps(me), file=file, flush=True)
        try:
            yield
        finally:
            with suppress(OSError):
                file.truncate(0)


def is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            return _is_taken(path, file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def advice_if_dead(*locks: Path) -> str:
    """Whether a holder on another machine is alive can only be seen there."""
    here = socket.gethostname()
    remote = {str(path): host for path in locks if (host := read_json(path).get("host", here)) != here}
    return f" If {max(remote.values())} has died, delete {' and '.join(remote)}." if remote else ""


def is_superseded(path: Path) -> bool:
    """Whether SLURM has given this process's node up, and a later start of the same job holds the lock."""
    return "SLURM_JOB_ID" in os.environ and _is_earlier_start(this_process(), read_json(path))


def _is_earlier_start(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    return "job" in first and first["job"] == second.get("job") and first["restart"] < second["restart"]


def _is_taken(path: Path, file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
        return False
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return True
    holder = read_json(path)
    return bool(holder) and (holder["host"] != socket.gethostname() or lives_here(holder))
