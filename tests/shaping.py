"""Wrappers as researchers add them for training."""

import copy

import gymnasium
import numpy as np


class Bonus(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward + 10


class Halved(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation / 2


class HalvedInPlace(gymnasium.Wrapper):
    def step(self, action):
        observation, *rest = self.env.step(action)
        observation /= 2
        return observation, *rest


class Flipped(gymnasium.ActionWrapper):
    def action(self, action):
        return 1 - action


class Twice(gymnasium.Wrapper):
    def step(self, action):
        first = self.env.step(action)
        if first[2] or first[3]:
            return first
        observation, reward, *rest = self.env.step(action)
        return observation, reward + first[1], *rest


class Paid(gymnasium.Env):
    """Five steps, each of which pays `pay["each"] + pay["more"]`, and `for_one` more for action 1."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (2,)), gymnasium.spaces.Discrete(2)

    def __init__(self, pay=None, for_one=0, render_mode=None):
        self._pay, self._for_one = sum((pay or {"each": 1}).values()), for_one

    def reset(self, *, seed=None, options=None):
        self._steps = 0
        return np.ones(2, np.float32), {}

    def step(self, action):
        self._steps += 1
        return np.ones(2, np.float32), self._pay + self._for_one * action, self._steps >= 5, False, {}

    def render(self):
        return np.full((16, 16, 3), 40 * self._steps, np.uint8)


class Copying(gymnasium.ActionWrapper):
    def action(self, action):
        return copy.deepcopy(action)
