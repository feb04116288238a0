"""Running statistics of observations and returns. Only learners update them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlexp.core.arrays import accumulate, as_array, library_of, section, to_device
from rlexp.core.fragment import Fragment
from rlexp.core.observations import Layout
from rlexp.nn.item_pool import ItemPool
from rlexp.nn.outliers import OutlierGuard, RewardGuard
from rlexp.system.ranks import Ranks

FAR = 10.0  # in standard deviations
LARGEST = 1e38
TINY, ROUNDING_NOISE = 1e-3, 1e-12


class Moments:
    """Mean and variance of every row seen on any rank."""

    def __init__(self, *shape: int) -> None:
        self.count = 0.0
        self.mean = torch.zeros(shape, dtype=torch.float64)
        self.variance = torch.ones(shape, dtype=torch.float64)

    def update(self, rows: Tensor, ranks: Ranks) -> None:
        """The sums are taken on the device of `rows`."""
        shifted = rows.to(torch.float64, copy=True)
        shifted -= to_device(self.mean, rows.device)  # subtracting the old mean keeps the sums precise
        own = [as_array(shifted.sum(0)), as_array(shifted.square_().sum(0)), np.full(self.mean.shape, len(rows))]
        first, second, counts = as_array(ranks.sum(torch.from_numpy(np.array(own))))
        if not (total := self.count + float(counts.max())):
            return
        with np.errstate(over="ignore", invalid="ignore"):  # the loop names a statistic that has diverged
            variance = (self.variance.numpy() * self.count + second) / total - np.square(first / total)
            self.mean = torch.from_numpy(np.asarray(self.mean.numpy() + first / total))
            self.variance = torch.from_numpy(np.asarray(np.maximum(variance, 0)))
        self.count = total

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "mean": self.mean, "variance": self.variance}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.count = float(state["count"])
        self.mean = state["mean"]
        self.variance = state["variance"]

    def tensors(self, prefix: str) -> dict[str, Tensor]:
        """The statistics as named tensors, for a message or a file."""
        return {prefix + key: torch.as_tensor(value, dtype=torch.float64) for key, value in self.state_dict().items()}

    def load_tensors(self, tensors: Mapping[str, Tensor], prefix: str) -> None:
        self.load_state_dict(section(tensors, prefix))


class ObservationNormalizer(Moments):
    """Observations -> what the networks take, by a strictly rising function of each number. It travels with the
    policy's weights, and carries the layout's centre along.

    If `enabled`, that is the z-score, which is squashed beyond FAR. If not, it is the number itself, which is squashed
    only outside a fence: a dimension gets one when it has had a wild value.

    Pixels, and numbers that are always 0 or 1, are left as they are. If there is more than pixels, the result is
    floats: the pixels, then the rest.
    """

    def __init__(self, layout: Layout, enabled: bool, device: torch.device, raw: np.ndarray | None = None) -> None:
        """`raw` [floats] marks more numbers to leave as they are."""
        super().__init__(layout.floats)
        self._raw = torch.zeros(layout.floats, dtype=torch.bool) if raw is None else torch.from_numpy(raw)
        self._kept = torch.from_numpy(layout.binary) | self._raw
        self._has_raw = bool(self._raw.any())
        self._pool = ItemPool(layout)
        self.enabled = enabled and bool(layout.floats)
        self._layout = layout
        self.clips = False
        """Whether z-scores stop at FAR, as they do for a policy that was stored before format 3."""
        self._guard = OutlierGuard()
        self._keeps_all = bool(self._kept.all())
        self._fence: Tensor | None = None  # [2, floats], and infinite where there is none
        # These change in place, since the row machine reads them where they are.
        self._shift = torch.zeros(layout.floats, device=device)
        self._scale, self._unit = (torch.ones(layout.floats, device=device) for _ in range(2))
        self._high = torch.full([layout.floats], FAR if self.enabled else math.inf, device=device)
        self._high.masked_fill_(self._raw.to(device), math.inf)
        self._low = -self._high
        self._refresh()

    @property
    def _changes_nothing(self) -> bool:
        return not self.enabled and self._fence is None

    def __call__(self, observation: Tensor) -> Tensor:
        if not self._layout.floats:
            return observation
        floats = self._floats(observation)
        if not self._changes_nothing:
            floats = self._with_shortcut(floats)
        if not self._layout.images:
            return floats
        return torch.cat([observation[..., : self._layout.pixels].float(), floats], -1)

    def _floats(self, rows: Tensor) -> Tensor:
        if not self._layout.images:
            return rows
        packed = rows[..., self._layout.pixels :].reshape(-1).clone()  # a copy is aligned for floats
        return packed.view(torch.float32).view(*rows.shape[:-1], self._layout.floats)

    def _with_shortcut(self, floats: Tensor) -> Tensor:
        """`of_floats`, which is mostly spent on a squash that few batches need."""
        if self.enabled and floats.is_cpu and floats.numel():
            scores = (floats - self._shift).mul_(self._scale)
            least, most = torch.aminmax(scores)
            if float(least) >= -FAR and float(most) <= FAR:
                return scores
        return self.of_floats(floats)

    def of_floats(self, floats: Tensor) -> Tensor:
        """[..., floats] -> the same shape. It has no branch that statistics could change, so it can be traced."""
        if self.enabled:
            floats = (floats - self._shift) * self._scale
        elif self._keeps_all:
            return floats
        near = torch.minimum(torch.maximum(floats, self._low), self._high)
        if self.clips:
            return near
        beyond = floats - near
        # A z-score can overflow where the number itself does not.
        tail = self._unit * (beyond.abs() / self._unit).clamp(max=LARGEST).log1p()
        return near + torch.where(beyond < 0, -tail, tail)

    def update(self, rows: Tensor, ranks: Ranks) -> None:
        if self._keeps_all:
            return
        tamed = self.watch(rows)
        if self.enabled:
            self._update_moments(tamed, ranks)
            self._refresh()
        elif ranks.total(len(ranges := self._guard.wild_ranges()))[0]:
            self._move_fence([each for own in ranks.gather(ranges) for each in own])
            self._refresh()

    def watch(self, rows: Tensor) -> Tensor:
        """Learn the usual range from `rows`. Returns their floats, as the statistics may see them."""
        floats = self._pool.filled(self._floats(rows))
        if self._has_raw:
            floats = floats.masked_fill(to_device(self._raw, floats.device), 0)
        return torch.from_numpy(self._guard.tame(floats.numpy())) if floats.is_cpu else self._guard.tame(floats)

    def _update_moments(self, floats: Tensor, ranks: Ranks) -> None:
        mean, variance = self.mean, self.variance
        super().update(floats, ranks)
        self.mean, self.variance = self._pool.pooled(self.mean, self.variance)
        self.mean = torch.where(self._kept, mean, self.mean)
        self.variance = torch.where(self._kept, variance, self.variance)

    def _move_fence(self, ranges: Sequence[tuple[int, float, float]]) -> None:
        """A fence stands one range outside its dimension's usual range, and only ever moves outward."""
        fence = torch.stack([self._low, self._high]).cpu()
        for i, low, high in ranges:
            ends = [-FAR, FAR, 2 * low - high, 2 * high - low, *filter(math.isfinite, fence[:, i].tolist())]
            fence[:, i] = torch.tensor([min(ends), max(ends)])
        self._fence = self._pool.widest(fence)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | {"clips": float(self.clips)}
        if self._fence is not None:
            state["fence"] = self._fence
        if self._layout.centres:
            state["centre"] = torch.from_numpy(self._layout.centre)
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.clips = bool(state.get("clips", True))
        if "fence" in state:
            self._fence = state["fence"].float()
        elif self._fence is not None:
            self._fence = torch.stack([torch.full_like(self._fence[0], end) for end in (-math.inf, math.inf)])
        if "centre" in state or self._layout.centres:
            self._layout.centre = state["centre"].numpy() if "centre" in state else np.zeros(self._layout.floats)
        self._refresh()

    def _refresh(self) -> None:
        if self.enabled:
            self._shift.copy_(self.mean.float())
            self._scale.copy_(torch.from_numpy(self._inverse_spread().astype(np.float32)))
        elif self._fence is not None:
            low, high = self._fence
            self._low.copy_(low)
            self._high.copy_(high)
            self._unit.copy_(((high - low) / (2 * FAR)).nan_to_num(posinf=1.0))

    def _inverse_spread(self) -> np.ndarray:
        variance = self.variance.numpy()
        # The floor under the variance follows a number whose unit makes it tiny, such as a current in amperes.
        size = variance + self.mean.numpy() ** 2
        is_tiny = (size > ROUNDING_NOISE**2) & (size < TINY**2) & (not self.clips)
        return 1 / np.sqrt(variance + 1e-8 * np.where(is_tiny, size, 1.0))


class LearningNormalizer(ObservationNormalizer):
    """A learner's normaliser. It never clips, whatever statistics it starts from."""

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        if self.clips and self.enabled:
            self._fold_clip_into_binary_columns()
        self.clips = False
        self._refresh()

    def _fold_clip_into_binary_columns(self) -> None:
        """The stored networks have learned from the clipped scores of 0 and 1, so those two keep their scores."""
        binary = torch.from_numpy(self._layout.binary)
        zero, one = (((x - self.mean) * (self.variance + 1e-8).rsqrt()).clamp(-FAR, FAR) for x in (0, 1))
        self.mean = torch.where(binary, zero / (zero - one), self.mean)
        self.variance = torch.where(binary, (one - zero) ** -2, self.variance)


class RewardNormalizer(Moments):
    """Divides rewards by the standard deviation of the discounted return so far, which keeps values near 1.

    All rewards of a batch get the one factor, so the best policy stays the best.
    """

    def __init__(self, gamma: float, enabled: bool) -> None:
        super().__init__()
        self._gamma = gamma
        self._enabled = enabled
        self._guard = RewardGuard()
        # Not checkpointed: a resumed run starts new episodes.
        self._running: dict[int, float] = {}

    def __call__(self, reward: Tensor) -> Tensor:
        if not self._enabled:
            return reward
        # Returns that hardly vary beside their size would otherwise ask the critic for huge values.
        spread = max(math.sqrt(self.variance), abs(float(self.mean)) / FAR)
        return reward / spread if spread > ROUNDING_NOISE else reward

    def observe(self, fragments: Sequence[Fragment], ranks: Ranks) -> None:
        if self._enabled:
            self.update(torch.cat([self._returns(fragment) for fragment in fragments]), ranks)

    def _returns(self, fragment: Fragment) -> Tensor:
        if "discounted_return" in fragment.attachments:  # from a gateway, whose fragments mix many episodes
            return torch.from_numpy(fragment.attachments["discounted_return"])
        steps = fragment.columns
        streams = fragment.streams.tolist()
        reward, valid = steps["reward"], steps["valid"]
        reward = self._guard.tame(reward.reshape(-1, 1)).reshape(reward.shape)
        library = library_of(reward)
        goes_on = library.asarray(~(steps["terminated"] | steps["truncated"]), dtype=library.float64)
        carry = library.where(valid, self._gamma * goes_on, 1.0)  # a step that is not valid passes the return on
        before = [[self._running.get(stream, 0.0) for stream in streams]]
        terms = [library.asarray(before, dtype=carry.dtype, device=carry.device), reward * carry * valid]
        running = accumulate(library.concatenate(terms), library.concatenate([carry[:1], carry]))
        returns = running[:-1] + reward
        self._running.update(zip(streams, running[-1].tolist(), strict=True))
        return torch.as_tensor(returns[valid])
