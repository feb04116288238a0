"""The one optimiser step: the gradient of a pure loss, a sum over ranks, clipping and Adam."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from rlexp.core.ranks import Ranks
from rlexp.nn.compiler import Compiler, eager
from rlexp.nn.parameters import FlatParameters, Params

Batch = Mapping[str, Tensor]
Rows = tuple[Tensor, dict[str, Tensor]]
"""A loss for each row of the batch [B], and named diagnostics, each [B]."""

BETA1, BETA2 = 0.9, 0.999
ONE_RANK = Ranks()


def _leaves(params: Params) -> dict[str, Tensor]:
    return {name: view.detach().requires_grad_() for name, view in params.items()}


class Step:
    """Minimises the mean of `loss(batch, params, *fixed_params) -> Rows` over rows and ranks.

    `batch["weight"]` [B] weights that mean, and is 0 for padding. Whatever changes from call to call must reach the
    loss as a tensor in the batch, noise and scheduled values included: tracing freezes a Python number silently.
    """

    def __init__(
        self,
        loss: Callable[..., Rows],
        parameters: FlatParameters,
        fixed: Sequence[FlatParameters] = (),
        *,
        ranks: Ranks = ONE_RANK,
        compiler: Compiler = eager,
        max_grad_norm: float | None = None,
        epsilon: float = 1e-8,
    ) -> None:
        self._loss, self._parameters, self._fixed, self._ranks = loss, parameters, fixed, ranks
        self._max_grad_norm, self._epsilon = max_grad_norm, epsilon
        flat = parameters.flat
        self._adam = {"mean": torch.zeros_like(flat), "square": torch.zeros_like(flat), "count": flat.new_zeros(())}
        self._lr = flat.new_zeros(())
        self._keys: list[str] = []
        self.names: list[str] = []  # the diagnostics' names, known after the first gradient
        self.fault = ""  # names the first diagnostics that were NaN or infinite
        self._reports: list[Tensor] = []
        self._leaves = _leaves(parameters.named)
        self._gradient_half, self._apply_half = compiler(self._gradient), compiler(self._apply)
        self._is_rehearsed = compiler is eager

    def __call__(self, batch: Batch, lr: float) -> dict[str, Tensor]:
        """Take one step. Returns this rank's diagnostics, row by row."""
        sums, rows = self.gradient(batch)
        self.apply(self._ranks.sum(sums), lr)
        return dict(zip(self.names, rows, strict=False))

    def gradient(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The first half: one vector of weighted sums (gradient, diagnostics, weight), and the diagnostics' rows."""
        self._keys = self._keys or list(batch)
        flats = (parameters.flat for parameters in (self._parameters, *self._fixed))
        return self._gradient_half(*flats, *(batch[key] for key in self._keys))

    def apply(self, sums: Tensor, lr: float) -> None:
        """The second half: divide the sums by their weight, clip, and move the parameters."""
        if not self._is_rehearsed:
            # A compiler checks itself at its first call. Make that one move the weights, even if the real `lr` is 0.
            state = [torch.zeros_like(x) for x in (self._parameters.flat, *self._adam.values())]
            self._apply_half(*state, torch.linspace(-1, 1, len(sums), device=sums.device), self._lr.fill_(0.1))
            self._is_rehearsed = True
        self._reports.append(self._apply_half(self._parameters.flat, *self._adam.values(), sums, self._lr.fill_(lr)))

    def report(self) -> dict[str, float]:
        """The mean of each diagnostic, and of the gradient's norm, since the last report. Equal on all ranks."""
        reports, self._reports = self._reports, []
        if not reports:
            return {}
        names, table = [*self.names, "grad_norm"], torch.stack(reports)
        means = table.mean(0).tolist()
        if not self.fault and not all(map(math.isfinite, means)):
            bad: list[bool] = next((row for row in (~table.isfinite()).tolist() if any(row)), [])
            self.fault = ", ".join(itertools.compress(names, bad))
        return dict(zip(names, means, strict=True))

    def _gradient(self, flat: Tensor, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        fixed_flats, values = tensors[: len(self._fixed)], tensors[len(self._fixed) :]
        batch = dict(zip(self._keys, values, strict=True))
        if flat is self._parameters.flat:  # the eager path reuses its views, which saves a tenth of the step
            leaves, fixed = self._leaves, [parameters.named for parameters in self._fixed]
        else:
            leaves = _leaves(self._parameters.views(flat))
            fixed = [parameters.views(x) for parameters, x in zip(self._fixed, fixed_flats, strict=True)]
        with torch.enable_grad():
            loss, diagnostics = self._loss(batch, leaves, *fixed)
        self.names = list(diagnostics)
        weight = batch["weight"]
        gradients = torch.autograd.grad(loss, list(leaves.values()), weight, materialize_grads=True)
        with torch.no_grad():
            rows = torch.stack([*diagnostics.values(), torch.ones_like(weight)])
            return torch.cat([*(gradient.reshape(-1) for gradient in gradients), (rows * weight).sum(1)]), rows

    def _apply(self, flat: Tensor, mean: Tensor, square: Tensor, count: Tensor, sums: Tensor, lr: Tensor) -> Tensor:
        share = 1 / sums[-1].clamp(min=1e-12)
        gradient = sums[: len(flat)]
        norm = torch.linalg.vector_norm(gradient) * share
        clip = 1.0 if self._max_grad_norm is None else (self._max_grad_norm / (norm + 1e-6)).clamp(max=1)
        gradient = gradient * (share * clip)
        count.add_(1)
        mean.lerp_(gradient, 1 - BETA1)
        square.lerp_(gradient * gradient, 1 - BETA2)
        root = (1 - BETA2**count).sqrt()
        flat.sub_(mean / (square.sqrt() + self._epsilon * root) * (lr * root / (1 - BETA1**count)))
        return torch.cat([sums[len(flat) : -1] * share, norm[None]])

    def state_dict(self) -> dict[str, Any]:
        return dict(self._adam)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for key, tensor in self._adam.items():
            tensor.copy_(state[key])
