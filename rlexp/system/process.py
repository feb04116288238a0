"""Tuning a process for training. What cannot be undone is done only in rlexp's own processes, never in a notebook's."""

import ctypes
import gc
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rlexp import runtime

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
JAX_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
TRANSLATIONS = "RLEXP_TRANSLATIONS"  # names the folder in which a study's jobs share the row machine's programs

_is_ours = False


def claim_process() -> None:
    """Say that this process is rlexp's command or one of its jobs."""
    global _is_ours
    _is_ours = True
    # After each operation torch's threads would spin for 5 ms, on the cores that the row machine's threads need.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    with suppress(AttributeError):  # glibc would map and unmap each activation buffer, a sixth of a SAC update
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 128 << 20)


def is_claimed() -> bool:
    return _is_ours


def import_quickly(*modules: str) -> None:
    """Hide torch's million lasting objects from the garbage collector, which saves a fifth of the import's time."""
    if _is_ours:
        gc.disable()
        if "tensordict" in modules:
            from rlexp.system.torch_compiler import import_tensordict

            import_tensordict()
        for module in modules:
            importlib.import_module(module)
        gc.freeze()
        gc.enable()


@contextmanager
def tuned_torch(threads: int) -> Iterator[None]:
    """Set the number of threads and cuDNN's algorithms, which fix the order of sums. Flush denormal numbers to zero."""
    import torch

    threads_before = torch.get_num_threads()
    flushed_before = bool(torch.tensor(1e-40, dtype=torch.float32) * 1 == 0)
    was_deterministic = torch.backends.cudnn.deterministic
    torch.backends.cudnn.deterministic = True
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which are many times slower
    try:
        yield
    finally:
        torch.backends.cudnn.deterministic = was_deterministic
        torch.set_flush_denormal(flushed_before)
        torch.set_num_threads(threads_before)


@contextmanager
def leaving_process_as_found() -> Iterator[None]:
    """Undo what a run changes in the process of a user's program."""
    path = list(sys.path)
    had_variable = JAX_PREALLOCATE in os.environ
    keys = {framework: framework._key for framework in (runtime.torch, runtime.jax, runtime.warp)}
    try:
        yield
    finally:
        sys.path[:] = path
        runtime._simulator_gpu = None
        for framework, key in keys.items():
            framework._key = key
        if not had_variable:
            os.environ.pop(JAX_PREALLOCATE, None)
