"""A traced graph as a CUDA graph, which launches all its kernels in one call."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def lower(graph: Any, inputs: list[Tensor]) -> Callable[..., Any]:
    """Capture the graph. It uses fixed addresses, so each call copies its arguments in and the changed ones back."""
    device = inputs[0].device
    versions = [x._version for x in inputs]
    # The outer stream is put back on the way out, which a capture that fails would not do.
    with torch.cuda.device(device), torch.cuda.stream(torch.cuda.current_stream()):
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):  # libraries allocate at their first call, which a capture forbids
            graph(*inputs)
        torch.cuda.current_stream().wait_stream(side)
        recording = torch.cuda.CUDAGraph()
        with torch.cuda.graph(recording, capture_error_mode="thread_local"):
            outputs = graph(*inputs)
    written = [i for i, x in enumerate(inputs) if x._version != versions[i]]

    def run(*tensors: Tensor) -> Any:
        for fixed, tensor in zip(inputs, tensors, strict=True):
            fixed.copy_(tensor)
        recording.replay()
        for i in written:
            tensors[i].copy_(inputs[i])
        return outputs.clone() if isinstance(outputs, Tensor) else tuple(x.clone() for x in outputs)

    run.graph = graph  # type: ignore[attr-defined]  # it owns constants, whose addresses the recording holds
    return run
