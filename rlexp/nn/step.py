"""The one optimiser step: the gradient of a pure loss, a sum over ranks, clipping, and the optimiser's move."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlexp.core.arrays import as_array
from rlexp.core.errors import ConfigError
from rlexp.nn.compiler import Compiler, captured, eager
from rlexp.nn.native_step import NativeGradient, apply_natively, native_adam
from rlexp.nn.optimizers import FlatAdam, OptimizerSettings, TorchOptimizer
from rlexp.nn.padding import PaddedGradient
from rlexp.nn.parameters import Batch, FlatParameters, Params, TargetParameters
from rlexp.nn.purity import PurityGuard
from rlexp.system.ranks import Ranks

Rows = tuple[Tensor, dict[str, Tensor]]
"""A loss for each row of the batch [B], and named diagnostics, each [B]."""

ONE_RANK, ADAM = Ranks(), OptimizerSettings()


def _leaves(params: Params) -> dict[str, Tensor]:
    return {name: view.detach().requires_grad_() for name, view in params.items()}


def _require_rows(loss: Tensor, weight: Tensor) -> None:
    if loss.shape != weight.shape:
        raise ConfigError(
            f"The loss has the shape {list(loss.shape)}, and must have one number for each row: {list(weight.shape)}. "
            "Take no mean over the batch, and sum over any further axis."
        )


class Step:
    """Minimises the mean of `loss(batch, params, *fixed_params) -> Rows` over rows and ranks.

    `batch["weight"]` [B] weights that mean, and is 0 for padding. Whatever changes from call to call should reach the
    loss as a tensor in the batch. A loss that reads a changing Python value runs in torch, which is slower.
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
        optimizer: OptimizerSettings = ADAM,
        native: bool = False,
        after: Callable[[Params], None] | None = None,
    ) -> None:
        """`epsilon` is Adam's, unless `optimizer` has one. If `native`, the row machine comes before `compiler`.

        `after` is called with the parameters each time that they have moved.
        """
        self._after = after
        self.widen: Callable[[Batch], Batch] | None = None
        """Adds rows to each batch, before the loss gets it."""
        self.adapt: Callable[[float, dict[str, float]], float] | None = None
        """From the rate that was asked for, and the means of this step's diagnostics: the rate to take."""
        self._parameters = parameters
        self._fixed = fixed
        self._ranks = ranks
        self.guard = PurityGuard(loss, may_compile=native or compiler is not eager)
        self._max_grad_norm = max_grad_norm
        self._lr = parameters.flat.new_zeros(())
        self._optimizer = (FlatAdam if optimizer.is_flat_adam else TorchOptimizer)(parameters, optimizer, epsilon)
        self._keys: list[str] = []
        self.names: list[str] = []  # the diagnostics' names, known after the first gradient
        self.fault = ""  # names the first diagnostics that were NaN or infinite
        self._reports: list[Tensor] = []
        self._leaves = _leaves(parameters.trained)
        self._gradient_half = compiler(self._gradient)
        self._apply_half = compiler(self._apply_adam)
        # Rows cost a GPU next to nothing. On a CPU they cost time, and would change the sums' rounding.
        self._padded = PaddedGradient(self._gradient, compiler, 1 + len(fixed)) if compiler is captured else None
        self._is_rehearsed = self._is_eager = compiler is eager
        self._native = NativeGradient(self._gradient, 1 + len(fixed)) if native else None

    def __call__(self, batch: Batch, lr: float) -> dict[str, Tensor]:
        """Take one step. Returns this rank's diagnostics, row by row."""
        if self.widen:
            batch = self.widen(batch)
        if (rows := self._in_one_call(batch, lr)) is None:
            sums, rows = self.gradient(batch)
            sums = self._ranks.sum(sums)
            if self.adapt:
                *totals, weight = sums[len(self._parameters.flat) :].tolist()
                lr = self.adapt(lr, {name: x / max(weight, 1e-12) for name, x in zip(self.names, totals, strict=True)})
            self.apply(sums, lr)
        return dict(zip(self.names, rows, strict=False))

    def repeat(self, batches: Batch, lr: float, target: TargetParameters | None = None, tau: float = 1.0) -> None:
        """Take a step on each of several batches, and after each let `target` follow by `tau`.

        Each value has the batches along a first axis, [count, B, ...], unless it is one number for all of them.
        """
        count = len(batches["weight"])
        if self.widen or self._in_one_call(batches, lr, count, target, tau) is None:
            for i in range(count):
                self({key: value[i] if value.ndim else value for key, value in batches.items()}, lr)
                if target:
                    target.follow(tau)

    def _in_one_call(
        self,
        batch: Batch,
        lr: float,
        count: int | None = None,
        target: TargetParameters | None = None,
        tau: float = 1.0,
    ) -> Tensor | None:
        """Take whole steps on the row machine, and return the last one's diagnostics. None if it cannot."""
        if not (self._native and isinstance(self._optimizer, FlatAdam) and self._ranks.size == 1):
            return None
        if self._after or self.adapt or (target and target.buffers):
            return None
        if target and not (target.source is self._parameters and isinstance(target.place, slice)):
            return None
        if not self.guard.allows_compiled(batch):
            return None
        if not (bound := self._native.bind(self._inputs(batch), batch["weight"].shape[-1], count)):
            return None
        reports = torch.empty(count or 1, len(self.names) + 1)
        adam = native_adam(self._optimizer, self._parameters, lr, self._max_grad_norm, reports)
        if target and isinstance(target.place, slice):
            adam.target = target.flat.data_ptr()
            adam.target_first = target.place.start
            adam.target_size = len(target.flat)
            adam.tau = tau
        bound.job.run(adam)
        self._reports.append(reports)
        return bound.diagnostics

    def _inputs(self, batch: Batch) -> list[Tensor]:
        if batch.keys() != set(self._keys):
            self._keys = list(batch)
        return [*(each.flat for each in (self._parameters, *self._fixed)), *(batch[key] for key in self._keys)]

    def gradient(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The first half: one vector of weighted sums (gradient, diagnostics, weight), and the diagnostics' rows."""
        inputs = self._inputs(batch)
        if not self.guard.allows_compiled(batch):
            in_torch = self._gradient(*inputs)
            if not self.guard.wants_a_rehearsal:
                return in_torch
            self._gradient(*inputs)  # so that the first step after a resume takes the path that any other does
            if not self.guard.allows_compiled(batch):
                return in_torch
        if self._native and (bound := self._native.bind(inputs, len(batch["weight"]))):
            bound.job.run()
            return bound.sums.clone(), bound.diagnostics
        is_impure = self._native is not None and self._native.is_impure
        if self._is_eager or is_impure or not self.guard.allows_compiled(batch, freezes_tensors=True):
            return self._gradient(*inputs)
        return self._padded(inputs, batch["weight"]) if self._padded else self._gradient_half(*inputs)

    def apply(self, sums: Tensor, lr: float) -> None:
        """The second half: divide the sums by their weight, clip, and move the parameters."""
        self._move(sums, lr)
        if self._after:
            with torch.no_grad():
                self._after(self._parameters.named)

    def _move(self, sums: Tensor, lr: float) -> None:
        optimizer = self._optimizer
        if isinstance(optimizer, TorchOptimizer):
            gradient, report = self._mean_gradient(sums)
            optimizer.move(gradient, lr)
            return self._reports.append(report[None])
        if self._native:
            self._reports.append(report := torch.empty(1, len(sums) - len(self._parameters.flat)))
            return apply_natively(native_adam(optimizer, self._parameters, lr, self._max_grad_norm, report), sums)
        flat = self._parameters.flat
        state = optimizer.state.values()
        if not self._is_rehearsed:
            # A compiler checks itself at its first call. Make that one move the weights, even if the real `lr` is 0.
            made_up = torch.linspace(-1, 1, len(sums), device=sums.device)
            self._apply_half(
                torch.zeros_like(flat), made_up, self._lr.fill_(0.1), *map(torch.zeros_like, state), *optimizer.rates
            )
            self._is_rehearsed = True
        self._reports.append(self._apply_half(flat, sums, self._lr.fill_(lr), *state, *optimizer.rates)[None])

    def report(self) -> dict[str, float]:
        """The mean of each diagnostic, and of the gradient's norm, since the last report. Equal on all ranks."""
        reports = self._reports
        self._reports = []
        if not reports:
            return {}
        names = [*self.names, "grad_norm"]
        table = as_array(torch.cat(reports) if reports[1:] else reports[0])
        means = [sum(column) / len(table) for column in table.T.tolist()]
        if not self.fault and not all(map(math.isfinite, means)):
            bad: list[bool] = next((row for row in (~np.isfinite(table)).tolist() if any(row)), [])
            self.fault = ", ".join(itertools.compress(names, bad))
        return dict(zip(names, means, strict=True))

    def _gradient(self, flat: Tensor, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        fixed_flats, values = tensors[: len(self._fixed)], tensors[len(self._fixed) :]
        batch = dict(zip(self._keys, values, strict=True))
        if flat is self._parameters.flat:  # the eager path reuses its views, which saves a tenth of the step
            leaves = self._leaves
            fixed = [each.named for each in self._fixed]
        else:
            leaves = _leaves(self._parameters.views(flat))
            fixed = [each.views(x) | each.untrained for each, x in zip(self._fixed, fixed_flats, strict=True)]
        weight = batch["weight"]
        with torch.enable_grad():
            loss, diagnostics = self.guard(batch, leaves | self._parameters.untrained, *fixed)
            _require_rows(loss, weight)
            total = (loss * weight).sum()  # given `weight` as an argument, `grad` would import SymPy, which is slow
        self.names = list(diagnostics)
        gradients = torch.autograd.grad(total, list(leaves.values()), materialize_grads=True)
        with torch.no_grad():
            rows = torch.stack([*diagnostics.values(), torch.ones_like(weight)])
            return torch.cat([*(gradient.reshape(-1) for gradient in gradients), (rows * weight).sum(1)]), rows

    def _mean_gradient(self, sums: Tensor) -> tuple[Tensor, Tensor]:
        """The clipped gradient, and the means of the diagnostics followed by the gradient's norm."""
        share = 1 / sums[-1].clamp(min=1e-12)
        size = len(self._parameters.flat)
        gradient = sums[:size]
        norm = torch.linalg.vector_norm(gradient) * share
        clip = 1.0 if self._max_grad_norm is None else (self._max_grad_norm / (norm + 1e-6)).clamp(max=1)
        return gradient * (share * clip), torch.cat([sums[size:-1] * share, norm[None]])

    def _apply_adam(self, flat: Tensor, sums: Tensor, lr: Tensor, *state_and_rates: Tensor) -> Tensor:
        assert isinstance(self._optimizer, FlatAdam)
        gradient, report = self._mean_gradient(sums)
        self._optimizer.move(flat, gradient, lr, *state_and_rates)
        return report

    def largest_state(self) -> Tensor:
        """The part of the optimiser's state that overflows first."""
        if isinstance(self._optimizer, FlatAdam):
            return self._optimizer.state["square"]
        each = (x for values in self._optimizer.state_dict()["state"].values() for x in values.values())
        return torch.tensor([float(x.abs().max()) for x in each if isinstance(x, Tensor) and x.numel()])

    def state_dict(self) -> dict[str, Any]:
        return self._optimizer.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._optimizer.load_state_dict(state)
