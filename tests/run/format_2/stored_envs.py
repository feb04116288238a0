"""The envs that the runs in this folder were trained on. Like those runs, this file is never edited."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from pettingzoo import AECEnv, ParallelEnv

MEAN = np.array([50.0, 0.0, -3.0])
SPREAD = np.array([5.0, 0.01, 1.0])
READINGS = Box(-np.inf, np.inf, (3,))


def read_sensors(rng):
    return rng.normal(MEAN, SPREAD).astype(np.float32)


class Rover(gymnasium.Env):
    """Three noisy sensors on different scales. It pays for an action that follows the first.

    `reach` makes the actions continuous, with that bound. `mask` is "info" or "observation", and forbids one action.
    A forbidden action is taken all the same, and costs 1.
    """

    def __init__(self, reach=None, mask=None):
        self._mask_place = mask
        self.action_space = Box(-reach, reach, (2,)) if reach else Discrete(4)
        self.observation_space = READINGS
        if mask == "observation":
            self.observation_space = Dict(action_mask=MultiBinary(4), sensors=READINGS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._observe()

    def _observe(self):
        self._sensors = read_sensors(self.np_random)
        self._mask = np.ones(4, np.int8)
        if self._mask_place:
            self._mask[self.np_random.integers(4)] = 0
        if self._mask_place == "observation":
            return {"action_mask": self._mask, "sensors": self._sensors}, {}
        return self._sensors, {"action_mask": self._mask} if self._mask_place else {}

    def step(self, action):
        lead = float(self._sensors[0] - MEAN[0]) / SPREAD[0]
        if isinstance(self.action_space, Box):
            reward = -30 * min(abs(float(action[0]) - lead), 3)
        else:
            reward = float(action == np.clip(round(lead + 1.5), 0, 3)) - (not self._mask[action])
        self._steps += 1
        terminated = bool(self.np_random.random() < 0.1)
        observation, info = self._observe()
        return observation, float(reward), terminated, self._steps == 8, info


def make_rover():
    return Rover(reach=2)


class Panel(Rover):
    """A Rover that also shows discrete parts. The last gear and the second lamp are rare."""

    def __init__(self):
        super().__init__(reach=2)
        parts = {"gear": Discrete(3, start=1), "lamps": MultiBinary(2), "switches": MultiDiscrete([2, 3])}
        self.observation_space = Dict(sensors=READINGS, **parts)

    def _observe(self):
        sensors, info = super()._observe()
        observation = {
            "sensors": sensors,
            "gear": int(self.np_random.choice([1, 2, 3], p=[0.6, 0.395, 0.005])),
            "lamps": (self.np_random.random(2) < [0.5, 0.001]).astype(np.int8),
            "switches": self.np_random.integers([2, 3]),
        }
        return observation, info


class Bonus(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward + 100


class Teams(ParallelEnv):
    """Two scouts with discrete actions and a pilot with continuous ones, for six steps."""

    possible_agents = ["scout_0", "scout_1", "pilot_0"]  # noqa: RUF012

    def __init__(self):
        self._rng = np.random.default_rng(0)

    def observation_space(self, agent):
        return READINGS

    def action_space(self, agent):
        return Box(-2, 2, (1,)) if agent == "pilot_0" else Discrete(3)

    def _observe(self):
        self._seen = {agent: read_sensors(self._rng) for agent in self.possible_agents}
        return self._seen

    def reset(self, seed=None, options=None):
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._steps = 0
        self.agents = list(self.possible_agents)
        return self._observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        agents = self.agents
        rewards = {agent: -abs(float(np.sum(actions[agent]) - 4 - self._seen[agent][2])) for agent in agents}
        self._steps += 1
        is_over = self._steps == 6
        if is_over:
            self.agents = []
        infos = {agent: {} for agent in agents}
        return self._observe(), rewards, dict.fromkeys(agents, False), dict.fromkeys(agents, is_over), infos


class Nim(AECEnv):
    """Two players take one to three stones in turn. Whoever takes the last one wins."""

    possible_agents = ["player_0", "player_1"]  # noqa: RUF012

    def __init__(self):
        self._rng = np.random.default_rng(0)

    def observation_space(self, agent):
        return Dict(action_mask=MultiBinary(3), observation=Box(0, np.inf, (2,)))

    def action_space(self, agent):
        return Discrete(3)

    def observe(self, agent):
        mask = (np.arange(3) < self._stones).astype(np.int8)
        return {"action_mask": mask, "observation": np.array([self._stones, self._stones % 4], np.float32)}

    def reset(self, seed=None, options=None):
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._stones = int(self._rng.integers(5, 12))
        self.agents = list(self.possible_agents)
        self.agent_selection = "player_0"
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        self._stones -= int(action) + 1
        is_over = self._stones <= 0
        self._cumulative_rewards[mover] = 0
        self.rewards = {agent: is_over * (1 if agent == mover else -1) for agent in self.agents}
        self._accumulate_rewards()
        self.terminations = dict.fromkeys(self.agents, is_over)
        self.agent_selection = "player_1" if mover == "player_0" else "player_0"
