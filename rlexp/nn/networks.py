"""Networks as pure functions: they hold their shape, and are handed their parameters."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rlexp.nn.parameters import Params

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "elu": functional.elu,
    "silu": functional.silu,
}
_IN_NUMPY: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    "silu": lambda x: x * (0.5 + 0.5 * np.tanh(0.5 * x)),
}
SMALL = 2**18  # multiplications in a layer; above it BLAS starts threads, and torch's overhead no longer matters


class MLP:
    """[B, inputs] -> [B, outputs], with parameters `<name>.<layer>.weight` [in, out] and `<name>.<layer>.bias`."""

    def __init__(self, name: str, inputs: int, hidden: Sequence[int], outputs: int, activation: str) -> None:
        self._shapes = list(itertools.pairwise([inputs, *hidden, outputs]))
        self._layers = [(f"{name}.{i}.weight", f"{name}.{i}.bias") for i in range(len(self._shapes))]
        self._activation, self._numpy_activation = ACTIVATIONS[activation], _IN_NUMPY[activation]
        self.small_batch = SMALL // max(map(math.prod, self._shapes))
        """Up to this many rows, `in_numpy` is faster than running the network in torch."""

    def __call__(self, params: Params, x: Tensor) -> Tensor:
        for weight, bias in self._layers[:-1]:
            x = self._activation(torch.addmm(params[bias], x, params[weight]))
        weight, bias = self._layers[-1]
        return torch.addmm(params[bias], x, params[weight])

    def in_numpy(self, params: Mapping[str, np.ndarray], x: np.ndarray) -> np.ndarray:
        for weight, bias in self._layers[:-1]:
            x = self._numpy_activation(x.dot(params[weight]) + params[bias])
        weight, bias = self._layers[-1]
        return x.dot(params[weight]) + params[bias]

    def orthogonal(self, generator: torch.Generator, output_gain: float) -> dict[str, Tensor]:
        """Initial parameters as policy-gradient methods usually have them."""
        params = {}
        gains = [math.sqrt(2)] * (len(self._layers) - 1) + [output_gain]
        for (weight, bias), shape, gain in zip(self._layers, self._shapes, gains, strict=True):
            params[weight] = torch.nn.init.orthogonal_(torch.empty(shape), gain, generator)
            params[bias] = torch.zeros(shape[1])
        return params

    def uniform(self, generator: torch.Generator) -> dict[str, Tensor]:
        """Initial parameters as `torch.nn.Linear` has them."""
        params = {}
        for (weight, bias), shape in zip(self._layers, self._shapes, strict=True):
            bound = shape[0] ** -0.5
            params[weight] = torch.empty(shape).uniform_(-bound, bound, generator=generator)
            params[bias] = torch.empty(shape[1]).uniform_(-bound, bound, generator=generator)
        return params
