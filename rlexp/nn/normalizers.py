"""Running statistics of observations and returns. Only learners update them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlexp.core.arrays import accumulate, section
from rlexp.core.fragment import Fragment
from rlexp.core.observations import Layout
from rlexp.core.ranks import Ranks
from rlexp.nn.outliers import OutlierGuard, RewardGuard

CLIP = 10.0


class Moments:
    """Mean and variance of every row seen on any rank."""

    def __init__(self, *shape: int) -> None:
        self.count = 0.0
        self.mean = torch.zeros(shape, dtype=torch.float64)
        self.variance = torch.ones(shape, dtype=torch.float64)

    def update(self, rows: Tensor, ranks: Ranks) -> None:
        shifted = rows.double() - self.mean  # subtracting the old mean keeps the sums precise
        sums = torch.stack([shifted.sum(0), shifted.square().sum(0), torch.full_like(self.mean, len(rows))])
        first, second, counts = ranks.sum(sums)
        if not (total := self.count + float(counts.flatten()[0])):
            return
        self.mean = self.mean + first / total
        self.variance = ((self.variance * self.count + second) / total - (first / total).square()).clamp(min=0)
        self.count = total

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "mean": self.mean, "variance": self.variance}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.count, self.mean, self.variance = float(state["count"]), state["mean"], state["variance"]

    def tensors(self, prefix: str) -> dict[str, Tensor]:
        """The statistics as named tensors, for a message or a file."""
        return {prefix + key: torch.as_tensor(value, dtype=torch.float64) for key, value in self.state_dict().items()}

    def load_tensors(self, tensors: Mapping[str, Tensor], prefix: str) -> None:
        self.load_state_dict(section(tensors, prefix))


class ObservationNormalizer(Moments):
    """Observations -> clipped z-scores, or unchanged if not `enabled`. It travels with the policy's weights.

    Pixels are left as they are. If there is more than pixels, the result is floats: the pixels, then the rest.
    """

    def __init__(self, layout: Layout, enabled: bool, device: torch.device) -> None:
        super().__init__(layout.floats)
        self.enabled, self._layout, self._device = enabled and bool(layout.floats), layout, device
        self._guard = OutlierGuard()
        self._fence: list[Tensor] = []
        # These change in place, since the row machine reads them where they are.
        self._shift, self._scale = torch.zeros(layout.floats, device=device), torch.ones(layout.floats, device=device)
        self._refresh()

    def __call__(self, observation: Tensor) -> Tensor:
        if not self._layout.images:
            return self.of_floats(observation)
        if not self._layout.floats:
            return observation
        pixels = observation[..., : self._layout.pixels].float()
        return torch.cat([pixels, self.of_floats(self._floats(observation))], -1)

    def _floats(self, rows: Tensor) -> Tensor:
        if not self._layout.images:
            return rows
        packed = rows[..., self._layout.pixels :].reshape(-1).clone()  # a copy is aligned for floats
        return packed.view(torch.float32).view(*rows.shape[:-1], self._layout.floats)

    def of_floats(self, floats: Tensor) -> Tensor:
        if self._fence:
            floor, ceiling, low, high = self._fence
            return torch.where((floats < floor) | (floats > ceiling), floats.clamp(low, high), floats)
        if not self.enabled:
            return floats
        return (floats - self._shift).mul_(self._scale).clamp_(-CLIP, CLIP)

    def in_numpy(self, observation: np.ndarray) -> np.ndarray:
        """The same as calling it, but in NumPy. It is only for observations with no image."""
        if not self.enabled:
            return observation
        return np.minimum(np.maximum((observation - self._arrays[0]) * self._arrays[1], -CLIP), CLIP)

    def update(self, rows: Tensor, ranks: Ranks) -> None:
        floats = self.watch(rows)
        if self.enabled:
            super().update(floats, ranks)
            self._refresh()

    def watch(self, rows: Tensor) -> Tensor:
        """The floats of `rows`, with wild values tamed. Once there has been one, the networks are spared them too."""
        if not self._layout.floats:
            return rows[..., :0]
        if self._layout.is_binary:
            return self._floats(rows)
        floats = torch.from_numpy(self._guard.tame(self._floats(rows).numpy()))
        if self._guard.has_seen_wild and not self.enabled:  # z-scores are clipped anyway
            bounds = *self._guard.limits(), self._guard.low, self._guard.high
            self._fence = [torch.tensor(each, dtype=torch.float32, device=self._device) for each in bounds]
        return floats

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._refresh()

    def _refresh(self) -> None:
        if not self.enabled:
            return
        shift, scale = self.mean.float(), (self.variance + 1e-8).rsqrt().float()
        self._shift.copy_(shift)
        self._scale.copy_(scale)
        self._arrays = shift.numpy(), scale.numpy()


class RewardNormalizer(Moments):
    """Divides rewards by the standard deviation of the discounted return so far, which keeps values near 1."""

    def __init__(self, gamma: float, enabled: bool) -> None:
        super().__init__()
        self._gamma, self._enabled, self._guard = gamma, enabled, RewardGuard()
        # Not checkpointed: a resumed run starts new episodes.
        self._running: dict[int, float] = {}

    def __call__(self, reward: Tensor) -> Tensor:
        if not self._enabled:
            return reward
        # Returns that have never varied say nothing about scale.
        scale = float(self.variance.rsqrt()) if self.variance > 1e-16 else 1.0
        return (reward * scale).clamp(-CLIP, CLIP)

    def observe(self, fragments: Sequence[Fragment], ranks: Ranks) -> None:
        if self._enabled:
            self.update(torch.cat([self._returns(fragment) for fragment in fragments]), ranks)

    def _returns(self, fragment: Fragment) -> Tensor:
        if "discounted_return" in fragment.attachments:  # from a gateway, whose fragments mix many episodes
            return torch.from_numpy(fragment.attachments["discounted_return"])
        steps, streams = fragment.columns, fragment.streams.tolist()
        reward, valid = steps["reward"], steps["valid"]
        reward = self._guard.tame(reward.reshape(-1, 1)).reshape(reward.shape)
        carry = self._gamma * ~(steps["terminated"] | steps["truncated"])
        carry = np.where(valid, carry, 1.0)  # a step that is not valid passes the return on as it is
        before = [self._running.get(stream, 0.0) for stream in streams]
        running = accumulate(np.vstack([before, reward * carry * valid]), np.vstack([carry[:1], carry]))
        returns = running[:-1] + reward
        self._running.update(zip(streams, running[-1].tolist(), strict=True))
        return torch.from_numpy(returns[valid])
