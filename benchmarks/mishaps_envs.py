"""Envs that fill a replay quickly."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Wide(gymnasium.Env):
    observation_space, action_space = Box(-1, 1, (376,)), Box(-1, 1, (17,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._steps = 0
        return self._observe(), {}

    def step(self, action: Any) -> Any:
        self._steps += 1
        return self._observe(), 0.0, False, self._steps == 100, {}

    def _observe(self) -> np.ndarray:
        return self.np_random.random(376, np.float32)


class Static(Wide):
    observation_space, action_space = Box(0, 255, (84, 84), np.uint8), Discrete(2)

    def _observe(self) -> np.ndarray:
        return self.np_random.integers(256, size=(84, 84), dtype=np.uint8)
