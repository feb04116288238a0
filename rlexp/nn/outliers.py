"""Keeping a wild value, such as a sensor's -9999 for "no reading", out of running statistics.

Only the statistics are spared it. The sample itself goes on to the learner.
"""

import logging
from typing import Any

import numpy as np

log = logging.getLogger(__name__)

ENOUGH_ROWS, UNSURE_FACTOR = 200, 1000.0  # until this many rows have been seen, their range says little
MEMORY = 2000  # rows over which wild observations are counted
NARROW = 32  # NumPy is slow to reduce rows that are shorter
OCCASION = 5000  # rows within which wild rewards count as one


class OutlierGuard:
    """Tracks the range of each dimension. A value is wild if it lies more than `factor` such ranges outside it.

    Wild values that keep coming are a real change of scale, and widen the range. Values that are not wild pass
    unchanged. The range is not checkpointed: a resumed run takes it from its first rows.
    """

    factor, topic = 30.0, "observation"

    def __init__(self) -> None:
        self.low = self.high = np.zeros(0)
        self._wild_dimensions: set[int] = set()
        self._rows = 0
        self._recent = np.zeros(0)
        self._last_wild: dict[int, set[float]] = {}

    def wild_ranges(self) -> list[tuple[int, float, float]]:
        """Each dimension that has had a wild value, with the two ends of its usual range."""
        return [(i, float(self.low[i]), float(self.high[i])) for i in sorted(self._wild_dimensions)]

    def _limits_of(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Beyond these, a value is wild. A dimension that has never varied has none."""
        factor = self.factor if self._rows >= ENOUGH_ROWS else UNSURE_FACTOR
        margin = np.where(high > low, factor * (high - low), np.inf)
        return low - margin, high + margin

    def tame(self, rows: Any) -> Any:
        """Rows [B, D] for the statistics: a copy in which each wild value is the nearest end of the usual range.

        They may be a tensor on a GPU. Then only the extremes come to the host, and any dimension that is suspect.
        """
        if 0 in rows.shape:
            return rows
        least, most = _extremes(rows)
        if not self._rows:
            self.low, self.high = _usual_range(rows)
            self._recent = np.zeros(len(least))
        if not ((least >= self.low) & (most <= self.high)).all():
            rows = self._tame_and_widen(rows, least, most)
        self._rows += len(rows)
        self._forget(len(rows))
        return rows

    def _tame_and_widen(self, rows: Any, least: np.ndarray, most: np.ndarray) -> Any:
        floor, ceiling = self._limits_of(self.low, self.high)
        suspects = np.flatnonzero((least < floor) | (most > ceiling) | ((self.low == self.high) & (least < most)))
        is_array = isinstance(rows, np.ndarray)
        if len(suspects):
            rows = rows.copy() if is_array else rows.clone()
        for i in suspects.tolist():
            given = _as_array(rows[:, i])
            values = self._tame_dimension(i, given).astype(given.dtype)
            rows[:, i] = values if is_array else rows.new_tensor(values)
            least[i] = values.min()
            most[i] = values.max()
        self.low, self.high = np.minimum(self.low, least), np.maximum(self.high, most)
        return rows

    def _tame_dimension(self, i: int, values: np.ndarray) -> np.ndarray:
        low, high = _usual_range(values)
        low, high = (self.low[i], self.high[i]) if self.low[i] < self.high[i] else (low, high)
        floor, ceiling = self._limits_of(low, high)
        wild = (values < floor) | (values > ceiling)
        if not wild.any() or self._is_real(i, values[wild]):
            return values
        self._wild_dimensions.add(i)
        place = f"Number {i} of an observation" if self.topic == "observation" else "A reward"
        log.warning(
            f"{place} was {values[wild][0]:g}, where the usual range is {low:.3g} to {high:.3g}. It is learned from, "
            "but kept out of the running statistics. If it is an error code, mend it in the env.",
            extra={"once": f"wild-{self.topic}"},
        )
        return np.where(wild, values.clip(low, high), values)

    def _is_real(self, i: int, wild: np.ndarray) -> bool:
        """An error code is the same number each time, so only different values count."""
        distinct = set(wild.tolist())
        self._recent[i] += len(distinct - self._last_wild.get(i, set()))
        self._last_wild[i] = distinct
        return bool(self._recent[i] > 0.01 * MEMORY)

    def _forget(self, rows: int) -> None:
        self._recent *= np.exp(-rows / MEMORY)


class RewardGuard(OutlierGuard):
    """A rare large reward is often the whole point of a task, and the same number each time. So the limit is wide,
    and it is believed on the third occasion. Envs that run side by side may glitch together, which is one occasion."""

    factor, topic = 1000.0, "reward"
    _next_occasion = 0

    def _is_real(self, i: int, wild: np.ndarray) -> bool:
        if self._rows >= self._next_occasion:
            self._recent[i] += 1
            self._next_occasion = self._rows + OCCASION
        return bool(self._recent[i] >= 3)

    def _forget(self, rows: int) -> None:
        pass


def _as_array(values: Any) -> Any:
    return values if isinstance(values, np.ndarray | np.generic) else values.numpy(force=True)


def _extremes(rows: Any) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(rows, np.ndarray):
        return _as_array(rows.amin(0).double()), _as_array(rows.amax(0).double())
    if rows.shape[1] < NARROW:
        rows = np.asfortranarray(rows)
    return rows.min(0).astype(np.float64), rows.max(0).astype(np.float64)


def _usual_range(values: Any) -> tuple[np.ndarray, np.ndarray]:
    """The range along the first axis, without the twentieth at each end."""
    cut = min(max(1, len(values) // 20), (len(values) - 1) // 2)
    ordered = np.sort(values, 0) if isinstance(values, np.ndarray) else values.sort(0).values
    return _as_array(ordered[cut]).astype(np.float64), _as_array(ordered[-1 - cut]).astype(np.float64)
