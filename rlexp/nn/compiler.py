"""Ways to run a half of the optimiser step, which is a function of tensors alone."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Any]
Compiler = Callable[[Function], Function]

log = logging.getLogger(__name__)


def eager(function: Function) -> Function:
    return function


def traced(function: Function, lower: Compiler = eager) -> Function:
    """Trace `function`, autograd included, into one graph at its first call, and run `lower(graph)` from then on.

    Calls with other shapes run eagerly: they are rare, and compiling for each would cost more than it saves.
    """
    graphs: dict[tuple[torch.Size, ...], Function] = {}

    def run(*tensors: Tensor) -> Any:
        shapes = tuple(tensor.shape for tensor in tensors)
        if not graphs:
            from torch.fx.experimental.proxy_tensor import make_fx

            # On copies, since tracing runs the function and the apply half writes to its arguments.
            graphs[shapes] = lower(make_fx(lambda *inputs: function(*inputs))(*(x.clone() for x in tensors)))
        if shapes not in graphs:
            return function(*tensors)
        with torch.no_grad():
            return graphs[shapes](*tensors)

    return run


def compiled(function: Function) -> Function:
    """Trace, then generate native code. Compiling the loss alone gains nothing: the cost is in autograd's calls."""
    return traced(function, lambda graph: torch.compile(graph, dynamic=False, options={"cpp_wrapper": True}))
