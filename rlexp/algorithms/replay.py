"""Replay: a ring of transitions."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from rlexp.core.spaces import Spaces


class Replay:
    """Rows as `n_step_transitions` gives them, sampled uniformly. Memory is touched only as it fills."""

    def __init__(self, capacity: int, spaces: Spaces) -> None:
        self.capacity, self.size, self._next = capacity, 0, 0
        self._columns = {
            "action": np.zeros(capacity, np.int64)
            if spaces.discrete
            else np.zeros((capacity, spaces.action_size), np.float32),
            **{key: np.zeros(capacity, np.float32) for key in ("reward", "discount")},
            **{
                key: np.zeros((capacity, spaces.observation_size), np.float32)
                for key in ("observation", "next_observation")
            },
        }

    def add(self, rows: Mapping[str, Tensor]) -> np.ndarray:
        """Returns where the rows went. Of more rows than fit, the last are kept."""
        count = min(len(rows["reward"]), self.capacity)
        index = (self._next + np.arange(count)) % self.capacity
        for key, column in self._columns.items() if count else ():
            column[index] = rows[key].numpy()[len(rows[key]) - count :]
        self._next, self.size = (self._next + count) % self.capacity, min(self.size + count, self.capacity)
        return index

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Indices of `count` rows. An empty replay gives a row of zeros, to be weighted by 0."""
        return rng.integers(max(self.size, 1), size=count)

    def __getitem__(self, index: np.ndarray | slice) -> dict[str, Tensor]:
        return {key: torch.from_numpy(column[index]) for key, column in self._columns.items()}

    def rows(self) -> dict[str, Tensor]:
        """Everything held, without a copy, and the index of the `oldest` row."""
        return {**self[: self.size], "oldest": torch.tensor(self._next if self.size == self.capacity else 0)}
