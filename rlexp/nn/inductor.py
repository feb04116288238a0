"""A traced graph as native code for the CPU, by way of Inductor, which caches what it builds."""

import functools
import logging
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

log = logging.getLogger(__name__)

aten = torch.ops.aten
THIN = 4
LARGE = 2**22  # multiplications in a matrix product, from which oneDNN's cost for each call no longer matters

# An operator of our own, since Inductor takes the weights of oneDNN's to be constants.
torch.library.define("rlexp::product", "(Tensor left, Tensor right) -> Tensor")
torch.library.register_fake("rlexp::product", lambda left, right: left.new_empty(len(left), right.shape[1]))
torch.library.impl(
    "rlexp::product",
    "cpu",
    lambda left, right: torch.ops.mkldnn._linear_pointwise(left, right.t(), None, "none", [], ""),
)


def rewrites() -> dict[Any, Callable[..., Any]]:
    """Faster replacements for some operations. Each gives the same result up to rounding."""
    return {aten.tanh.default: _tanh, aten.mm.default: _product, aten.addmm.default: _product_and_bias}


def _tanh(x: Tensor) -> Tensor:
    """tanh from a sigmoid, which is four times as fast as torch's own tanh."""
    return 2 * torch.sigmoid(2 * x) - 1


@functools.cache
def blas_is_slow() -> bool:
    """MKL leaves AVX-512 unused on AMD's CPUs, where oneDNN is then twice as fast."""
    with suppress(OSError):
        wide = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
        return wide and "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    return False


def _product(left: Tensor, right: Tensor) -> Any:
    """A matrix product. A thin one is written as a few sums, which Inductor fuses with the next activation."""
    (rows, inner), columns = left.shape, right.shape[1]
    if 0 < inner <= THIN:
        return sum(left[:, k, None] * right[k] for k in range(inner))
    if 0 < columns <= THIN:
        return torch.stack([(left * column).sum(1) for column in right.t()], 1)
    if 0 < rows <= THIN:
        return torch.stack([(row[:, None] * right).sum(0) for row in left])
    large = rows * inner * columns >= LARGE and min(rows, inner, columns) >= 32
    if large and left.dtype == torch.float32 and blas_is_slow():
        return torch.ops.rlexp.product(left.contiguous(), right)
    return NotImplemented


def _product_and_bias(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Any:
    product = NotImplemented if scales else _product(left, right)
    return product if product is NotImplemented else product + bias


def lower(graph: Any, inputs: list[Tensor]) -> Callable[..., Any]:
    """Call Inductor directly. `torch.compile` would add checks of shapes to every call, which `traced` has made."""
    if not shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")):
        raise RuntimeError("there is no C++ compiler. Installing g++ makes it faster.")
    log.warning(
        "Compiling the optimiser step: up to a minute the first time, then cached. compile=false skips it.",
        extra={"once": "inductor"},
    )
    from torch import _inductor

    for node in graph.graph.nodes:
        node.meta.clear()  # Inductor would mistake the tracer's fake tensors for its own
    options = {"config_patches": {"cpp_wrapper": True}}
    return _inductor.standalone_compile(graph, [*inputs], dynamic_shapes="from_example_inputs", options=options)
