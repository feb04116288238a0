"""The interface through which collectors and evaluation step envs."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from rlexp.core.spaces import Spaces


class BatchedEnv(ABC):
    """N envs that write into arrays which they own and overwrite at each step.

    An env whose episode ends is reset within the same step. `observation` then starts the next episode, and its row
    of `final_observation` holds the true last observation; other rows of that array mean nothing.
    """

    def __init__(self, spaces: Spaces, count: int) -> None:
        self.spaces, self.count = spaces, count
        self.observation = np.zeros((count, spaces.observation_size), np.float32)
        self.final_observation = np.zeros_like(self.observation)
        self.reward = np.zeros(count)
        self.terminated = np.zeros(count, bool)
        self.truncated = np.zeros(count, bool)

    @abstractmethod
    def reset(self, seed: int) -> None:
        """Start a new episode in every env."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> None:
        """Take N actions, as the env takes them."""

    def close(self) -> None:  # noqa: B027 (most envs hold nothing)
        """Release what the envs hold."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
