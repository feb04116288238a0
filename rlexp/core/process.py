"""Tuning a process for training."""

import ctypes
import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def import_quickly(*modules: str) -> None:
    """torch makes a million objects that never die. Searching them for cycles is a fifth of its import, and of exit."""
    if all(module in sys.modules for module in modules) or not gc.isenabled():
        return
    gc.disable()
    try:
        for module in modules:
            importlib.import_module(module)
        gc.freeze()
    finally:
        gc.enable()


@contextmanager
def tuned_torch(threads: int) -> Iterator[None]:
    """An explicit thread count, which also fixes the order of sums, and two cures for slow small networks."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which are many times slower
    with suppress(AttributeError):  # glibc would map and unmap each activation buffer, a sixth of a SAC update
        mallopt = ctypes.CDLL(None).mallopt
        mmap_threshold, trim_threshold = -3, -1
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 128 << 20)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)
