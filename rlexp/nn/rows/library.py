"""Loading the compiled machine.c, and its enums and structs as Python sees them."""

import ctypes
import functools
from typing import Any, NamedTuple

import torch

from rlexp.nn.rows.build import SOURCE, library_name

OPERATIONS = [
    *("load", "splat", "linear", "outer", "accumulate", "store", "sum", "copy", "exp", "tanh", "sqrt", "add", "sub"),
    *("mul", "div", "minimum", "maximum", "eq", "lt", "le", "where", "tanh_backward", "threshold_backward"),
    *("log", "log1p", "expm1", "sin", "cos", "erf", "floor", "pow", "elu", "elu_backward", "total"),
]
FIELDS = [
    *("op", "out", "n", "k", "a", "b", "c"),
    *("buffer", "offset", "stride_k", "stride_n", "bias_buffer", "bias_offset", "ending"),
]
ENDINGS = {"maximum": 1, "threshold_backward": 2}  # of a layer, in the place of these operations against 0
TYPES = {torch.float32: 0, torch.int64: 1, torch.int32: 2, torch.bool: 3, torch.uint8: 3}
ERRORS = {1: "an integer of the batch is beyond 2**24, which it cannot hold exactly", 2: "it could not start a thread"}
ROWS, MOST_THREADS = 64, 64


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Optimizer(ctypes.Structure):
    _fields_ = (
        *_fields(ctypes.c_void_p, "parameters mean square count shares decays target reports"),
        *_fields(ctypes.c_int64, "size is_decoupled target_first target_size"),
        *_fields(ctypes.c_double, "lr epsilon max_norm tau"),
    )


class Call(ctypes.Structure):
    _fields_ = (
        *_fields(ctypes.c_void_p, "program table buffers slots totals sums adam"),
        *_fields(ctypes.c_int64, "length rows threads blocks slot_count sums_size sums_stride"),
    )


class Library(NamedTuple):
    instruction_set: str
    run: Any
    """It releases the GIL, so that RPC handlers run meanwhile."""
    run_briefly: Any
    """It keeps the GIL, since getting that back from a busy thread takes 5 ms."""


def load(instruction_set: str, path: str) -> Library:
    functions = [kind(path).run for kind in (ctypes.CDLL, ctypes.PyDLL)]
    for function in functions:
        function.argtypes = ctypes.c_void_p, ctypes.c_long, ctypes.c_long
    return Library(instruction_set, *functions)


def usable_instruction_sets() -> list[str]:
    """Those that this CPU has, the best first. `ATEN_CPU_CAPABILITY` lowers that for torch and for us alike."""
    known = ["AVX512", "AVX2", "portable"]
    best = torch.backends.cpu.get_cpu_capability()
    return known[known.index(best) if best in known else -1 :]


@functools.cache
def installed() -> Library | None:
    """None if rlexp was installed with no C compiler."""
    for instruction_set in usable_instruction_sets():
        if (path := SOURCE.with_name(library_name(instruction_set))).exists():
            return load(instruction_set, str(path))
    return None
