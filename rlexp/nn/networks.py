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
NORM_EPSILON = 1e-5
SMALL = 2**18  # multiplications in a layer; above it BLAS starts threads, and torch's overhead no longer matters


class MLP:
    """[B, inputs] -> [B, outputs], with parameters `<name>.<layer>.weight` [in, out] and `<name>.<layer>.bias`.

    With `layer_norm`, each hidden layer also has `<name>.<layer>.norm_weight` and `<name>.<layer>.norm_bias`.
    """

    def __init__(
        self, name: str, inputs: int, hidden: Sequence[int], outputs: int, activation: str, layer_norm: bool = False
    ) -> None:
        self._shapes = list(itertools.pairwise([inputs, *hidden, outputs]))
        self._layers = [(f"{name}.{i}.weight", f"{name}.{i}.bias") for i in range(len(self._shapes))]
        self._norms = [(f"{name}.{i}.norm_weight", f"{name}.{i}.norm_bias") for i in range(len(hidden)) if layer_norm]
        self._activation, self._numpy_activation = ACTIVATIONS[activation], _IN_NUMPY[activation]
        self.small_batch = SMALL // max(map(math.prod, self._shapes))
        """Up to this many rows, `in_numpy` is faster than running the network in torch."""

    def __call__(self, params: Params, x: Tensor) -> Tensor:
        for i, (weight, bias) in enumerate(self._layers[:-1]):
            x = torch.addmm(params[bias], x, params[weight])
            if self._norms:
                scale, shift = self._norms[i]
                x = functional.layer_norm(x, x.shape[1:], params[scale], params[shift], NORM_EPSILON)
            x = self._activation(x)
        weight, bias = self._layers[-1]
        return torch.addmm(params[bias], x, params[weight])

    def in_numpy(self, params: Mapping[str, np.ndarray], x: np.ndarray) -> np.ndarray:
        for i, (weight, bias) in enumerate(self._layers[:-1]):
            x = x.dot(params[weight]) + params[bias]
            if self._norms:
                scale, shift = self._norms[i]
                x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + NORM_EPSILON)
                x = x * params[scale] + params[shift]
            x = self._numpy_activation(x)
        weight, bias = self._layers[-1]
        return x.dot(params[weight]) + params[bias]

    def orthogonal(self, generator: torch.Generator, output_gain: float) -> dict[str, Tensor]:
        """Initial parameters as policy-gradient methods usually have them."""
        params = {}
        gains = [math.sqrt(2)] * (len(self._layers) - 1) + [output_gain]
        for (weight, bias), shape, gain in zip(self._layers, self._shapes, gains, strict=True):
            params[weight] = torch.nn.init.orthogonal_(torch.empty(shape), gain, generator)
            params[bias] = torch.zeros(shape[1])
        return params | self._initial_norms()

    def uniform(self, generator: torch.Generator) -> dict[str, Tensor]:
        """Initial parameters as `torch.nn.Linear` has them."""
        params = {}
        for (weight, bias), shape in zip(self._layers, self._shapes, strict=True):
            bound = shape[0] ** -0.5
            params[weight] = torch.empty(shape).uniform_(-bound, bound, generator=generator)
            params[bias] = torch.empty(shape[1]).uniform_(-bound, bound, generator=generator)
        return params | self._initial_norms()

    def _initial_norms(self) -> dict[str, Tensor]:
        params = {}
        for (scale, shift), (_, width) in zip(self._norms, self._shapes, strict=False):
            params[scale], params[shift] = torch.ones(width), torch.zeros(width)
        return params
