"""Envs for hindsight, curricula and datasets, whose right answers can be worked out by hand."""

import json
import os

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Counter(gym.Env):
    """It counts up whatever the action, and reuses its arrays. The observation is [episode, count]."""

    def __init__(self, length=5, goal=100, falls=False, scale=1.0):
        number = Box(-np.inf, np.inf, (1,))
        self.observation_space = Dict(observation=Box(-np.inf, np.inf, (2,)), achieved_goal=number, desired_goal=number)
        self.action_space, self._options, self._episode = Discrete(2), (length, goal, falls, scale), 0
        self._seen = {key: np.zeros(space.shape, np.float32) for key, space in self.observation_space.items()}

    def _observe(self):
        self._seen["observation"][:], self._seen["achieved_goal"][:] = (self._episode, self._count), self._count
        self._seen["desired_goal"][:] = self._options[1]
        return self._seen

    def reset(self, seed=None, options=None):
        self._episode, self._count = self._episode + 1, 0
        return self._observe(), {}

    def step(self, action):
        length, goal, falls, scale = self._options
        self._count += 1
        seen, info = self._observe(), {"cost": self._count / 10, "is_success": self._count == goal}
        reward = scale * float(self.compute_reward(seen["achieved_goal"][None], seen["desired_goal"][None], [info])[0])
        return seen, reward, self._count == goal or (falls and self._count == length), self._count == length, info

    def compute_reward(self, achieved, desired, infos):
        """For batches only, as many envs for SB3 have it."""
        return 10.0 * (achieved == desired).all(axis=1) - np.array([info.get("cost", 0) for info in infos])


class EndingCounter(Counter):
    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all()


class Level(gym.Env):
    """An episode is 4 steps, and its return is the `level` that it was reset with."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Discrete(2)

    def __init__(self, diary=None):
        self.level, self._diary = -1, diary

    @property
    def depth(self):
        return 0

    def reset(self, seed=None, options=None):
        self._steps, self._level = 0, self.level
        if self._diary:
            with open(self._diary, "a") as file:
                print(json.dumps([os.getpid(), self.level]), file=file)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.level == self._level, "it changed within an episode"
        self._steps += 1
        return np.zeros(1, np.float32), self.level / 4, self._steps == 4, False, {"is_success": self.level >= 3}


class Promotion:
    """One level up whenever the current one has been played."""

    def env_attributes(self, frames, metrics):
        if not metrics:
            return {"level": np.int64(1)}
        return {"level": metrics["env/level"] + 1} if metrics.get("train/return") == metrics["env/level"] else None


class Misspelt:
    def env_attributes(self, frames, metrics):
        return {"levle": 1}


class Sign(gym.Env):
    """One step: pay 1 for naming the brighter half of a picture, with a mask and a vector beside it."""

    observation_space = Dict(
        picture=Box(0, 255, (32, 32, 3), np.uint8), kind=Discrete(3, start=1), noise=Box(-1, 1, (2,))
    )
    action_space = Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        picture = self.np_random.integers(99, size=(32, 32, 3), dtype=np.uint8)
        picture[:, 16 * self.side : 16 * self.side + 16] += 150
        self._seen = {"picture": picture, "kind": 2, "noise": self.np_random.uniform(-1, 1, 2).astype(np.float32)}
        return self._seen, {"action_mask": np.array([1, 1, 0], np.int8)}

    def step(self, action):
        return self._seen, float(action == self.side), True, False, {"action_mask": np.zeros(3, np.int8)}
