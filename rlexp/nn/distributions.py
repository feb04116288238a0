"""Action distributions as plain functions. `torch.distributions` costs more than a small network does."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


def masked(logits: Any, mask: Any) -> Any:
    """Give illegal actions no chance, in NumPy or in torch. Minus infinity would put NaN in the entropy."""
    if mask is None:
        return logits
    return (np if isinstance(logits, np.ndarray) else torch).where(mask, logits, -1e30)


def gaussian(mean: Tensor, log_std: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """Log-probability [B] of `action` [B, A], and entropy [B], of a diagonal Gaussian with `log_std` [A]."""
    z = (action - mean) * torch.exp(-log_std)
    constant = (log_std + _HALF_LOG_TAU).sum()
    return -0.5 * (z * z).sum(-1) - constant, (constant + 0.5 * mean.shape[1]).expand(mean.shape[0])


def sample_gaussian(mean: np.ndarray, log_std: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Actions [N, A] and their log-probabilities [N]."""
    z = rng.standard_normal(mean.shape, np.float32)
    return mean + np.exp(log_std) * z, (-0.5 * z * z - (log_std + _HALF_LOG_TAU)).sum(-1)


def categorical(logits: Tensor, action: Tensor, choices: list[int]) -> tuple[Tensor, Tensor]:
    """Log-probability [B] of `action`, [B] or [B, K], and entropy [B]. `logits` has each part's `choices` in turn."""
    if action.ndim == 2:
        parts = [categorical(x, action[:, k], []) for k, x in enumerate(logits.split(choices, 1))]
        log_prob, entropy = (torch.stack(each).sum(0) for each in zip(*parts, strict=True))
        return log_prob, entropy
    log_probs = logits.log_softmax(-1)
    return log_probs.gather(1, action[:, None])[:, 0], -(log_probs.exp() * log_probs).sum(-1)


def sample_categorical(logits: np.ndarray, rng: np.random.Generator | None) -> tuple[np.ndarray, np.ndarray]:
    """Sample actions [N], with their log-probabilities [N]. With no `rng`, take the most likely ones."""
    action = (logits + rng.gumbel(size=logits.shape) if rng else logits).argmax(-1)
    return action, logits[np.arange(len(action)), action] - np.logaddexp.reduce(logits, -1)


def sample_parts(
    logits: np.ndarray, choices: list[int], rng: np.random.Generator | None
) -> tuple[np.ndarray, np.ndarray]:
    """Like `sample_categorical`, for actions [N, K] that have K independent parts."""
    parts = np.split(logits, np.cumsum(choices)[:-1], 1)
    actions, log_probs = zip(*(sample_categorical(part, rng) for part in parts), strict=True)
    return np.stack(actions, 1), np.sum(log_probs, 0)


def squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A reparameterised sample [B, A] of tanh(Gaussian), and its log-probability [B]."""
    raw = mean + log_std.exp() * noise
    # log(1 - tanh(raw)^2), in a form that stays finite where tanh saturates.
    log_slope = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))
    return raw.tanh(), (-0.5 * noise * noise - log_std - _HALF_LOG_TAU - log_slope).sum(-1)
