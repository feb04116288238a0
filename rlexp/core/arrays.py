"""Experience and weights travel as named NumPy arrays. These are the helpers for them. Tensors share their memory."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from rlexp.core.columns import Arrays

T = TypeVar("T")


def as_arrays(tensors: Mapping[str, Any]) -> Arrays:
    return {name: as_array(value) for name, value in tensors.items()}


def as_array(value: Any) -> np.ndarray:
    return value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)


def in_quickest_library(tensor: Tensor) -> Any:
    """On a CPU, a NumPy view: one of its small operations takes a fraction of the time that torch's does."""
    return tensor.numpy() if tensor.is_cpu else tensor


def as_tensors(arrays: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: x if isinstance(x, Tensor) else torch.from_numpy(x) for name, x in arrays.items()}


def library_of(array: Any) -> Any:
    """NumPy or torch. A fragment that has stayed on a simulator's GPU holds tensors in the place of arrays."""
    return torch if isinstance(array, Tensor) else np


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Unlike a plain `to`, a copy from pinned memory does not wait for the GPU to finish its earlier work."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def section(values: Mapping[str, T], prefix: str) -> dict[str, T]:
    """The entries whose names start with `prefix`, with the prefix removed."""
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


def accumulate(terms: Any, carry: Any) -> Any:
    """x[t] = terms[t] + carry[t] * x[t - 1], along the first axis. It doubles its reach at each of log2(T) passes."""
    total, factor = (x.clone() if isinstance(x, Tensor) else x.copy() for x in (terms, carry))
    reach = 1
    while reach < len(total):
        total[reach:] += factor[reach:] * total[:-reach]
        factor[reach:] = factor[reach:] * factor[:-reach]
        reach *= 2
    return total


class Pieces:
    """Stands for a tensor of bytes that is too large to be put together."""

    itemsize = 1

    def __init__(self, pieces: list[bytes]) -> None:
        self.pieces = pieces
        self.nbytes = sum(map(len, pieces))

    def numpy(self) -> np.ndarray:
        return np.frombuffer(bytearray().join(self.pieces), np.uint8)


class TensorView(MutableMapping[str, Tensor]):
    """A dict of arrays that is read and written as tensors."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays

    def __getitem__(self, name: str) -> Tensor:
        return torch.as_tensor(self._arrays[name])

    def __setitem__(self, name: str, value: Tensor) -> None:
        self._arrays.update(as_arrays({name: value}))

    def __delitem__(self, name: str) -> None:
        del self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)
