"""Networks as pure functions: they hold their shape, and are handed their parameters."""

import itertools
import math
from collections.abc import Callable, Sequence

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


class MLP:
    """[B, inputs] -> [B, outputs], with parameters `<name>.<layer>.weight` [in, out] and `<name>.<layer>.bias`."""

    def __init__(self, name: str, inputs: int, hidden: Sequence[int], outputs: int, activation: str) -> None:
        self._shapes = list(itertools.pairwise([inputs, *hidden, outputs]))
        self._layers = [(f"{name}.{i}.weight", f"{name}.{i}.bias") for i in range(len(self._shapes))]
        self._activation = ACTIVATIONS[activation]

    def __call__(self, params: Params, x: Tensor) -> Tensor:
        for weight, bias in self._layers[:-1]:
            x = self._activation(torch.addmm(params[bias], x, params[weight]))
        weight, bias = self._layers[-1]
        return torch.addmm(params[bias], x, params[weight])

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
