"""With this folder on PYTHONPATH, each process behaves as on the machine that RLEXP_TEST_MACHINE names."""

import ctypes
import errno
import fcntl
import os
import random
import sys
import time

MISSING_S = 60


def nfs():
    """Names stay missing until their folder is opened, reads meet stale handles, nothing locks, and clocks differ."""
    missing, stat, clock, skew = {}, os.stat, time.time, random.SystemRandom().uniform(-3600, 3600)
    top, reads = os.environ["RLEXP_TEST_MOUNT"], iter(range(1, sys.maxsize))

    def look_up(path):
        if isinstance(path, int) or not (path := os.fsdecode(path)).startswith(top):
            return
        if time.monotonic() - missing.get(path, -MISSING_S) < MISSING_S:
            raise FileNotFoundError(errno.ENOENT, "No such file, as far as the cache knows", path)
        if not os.access(path, os.F_OK):
            missing[path] = time.monotonic()

    def forget(folder):
        for path in [path for path in list(missing) if os.path.dirname(path) == os.fsdecode(folder)]:
            missing.pop(path, None)

    def on_event(event, arguments):
        if event not in ("open", "os.scandir", "os.listdir", "os.mkdir", "os.rename"):
            return
        if not isinstance(arguments[0], str | os.PathLike) or not (path := os.fspath(arguments[0])).startswith(top):
            return
        if event in ("os.mkdir", "os.rename") or (event == "open" and arguments[2] & os.O_CREAT):
            forget(os.path.dirname(os.fspath(arguments[1]) if event == "os.rename" else path))
        elif os.access(path + "/.", os.F_OK):
            forget(path)
        elif path.endswith("progress.json") and next(reads) % 5 == 0:
            raise OSError(errno.ESTALE, "Stale file handle", path)
        else:
            look_up(path)

    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    os.stat = lambda path, **options: look_up(path) or stat(path, **options)
    fcntl.flock, time.time = no_locks, lambda: clock() + skew
    sys.addaudithook(on_event)


def mac():
    """No /proc, affinity, prctl, mallopt, interface `lo`, RPC or forking. psutil keeps its own ways."""
    import psutil
    import torch

    from rlexp.launch import forker

    def on_event(event, arguments):
        if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/")):
            frame = sys._getframe(1)
            while frame.f_globals["__name__"].startswith("pathlib"):
                frame = frame.f_back
            if frame.f_globals["__name__"].startswith("rlexp"):
                raise FileNotFoundError(errno.ENOENT, "No such file", arguments[0])

    def symbol(library, name, find=ctypes.CDLL.__getitem__):
        if name in ("mallopt", "prctl"):
            raise AttributeError(name)
        return find(library, name)

    for name in ("net_if_addrs", "net_if_stats"):
        real = getattr(psutil, name)
        setattr(psutil, name, lambda real=real: {"lo0" if key == "lo" else key: x for key, x in real().items()})
    del os.sched_getaffinity, os.sched_setaffinity, torch._C._rpc_init
    ctypes.CDLL.__getitem__, forker.IS_SAFE = symbol, False
    sys.addaudithook(on_event)


if machine := os.environ.get("RLEXP_TEST_MACHINE"):
    {"nfs": nfs, "mac": mac}[machine]()
