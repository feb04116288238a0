"""Envs in which every value follows from its episode and step, which the observation spells out in bits."""

import functools
from dataclasses import dataclass

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

EPISODE_BITS, STEP_BITS, CHOICES = 12, 5, 4


@dataclass
class Design:
    dtype: str
    shape: list
    scale: float
    offset: float
    wild_share: float  # of readings, which are thousands of times the usual
    reward_scale: float
    reward_offset: float
    rare_share: float  # of rewards, likewise
    longest: int
    mask_place: str  # none, info, late info, observation or method
    is_continuous: bool
    reuses_buffer: bool
    id_key: str

    def _chance(self, topic, episode, step=0):
        return np.random.default_rng([topic, episode, step])

    def __post_init__(self):
        """A check asks for each value many times."""
        for name in ("length", "reading", "reward", "mask"):
            setattr(self, name, functools.cache(getattr(self, name)))

    def length(self, episode):
        return int(self._chance(0, episode).integers(1, self.longest + 1))

    def terminates(self, episode):
        return episode % 3 != 0

    def reading(self, episode, step):
        rng = self._chance(1, episode, step)
        levels = rng.integers(16, size=self.shape) * np.where(rng.random(self.shape) < self.wild_share, 5000, 1)
        return np.array(self.offset + self.scale * levels, self.dtype)

    def reward(self, episode, step):
        rng = self._chance(2, episode, step)
        level = int(rng.integers(4)) * (5000 if rng.random() < self.rare_share else 1)
        return self.reward_scale * (self.reward_offset + level)

    def mask(self, episode, step):
        if self.mask_place == "late info" and step == 0:
            return np.ones(CHOICES, np.int8)
        legal = self._chance(3, episode, step).random(CHOICES) < 0.5
        legal[(episode + step) % CHOICES] = True
        return legal.astype(np.int8)

    @property
    def has_masks(self):
        return self.mask_place != "none" and not self.is_continuous


def to_bits(episode, step):
    return ((episode << STEP_BITS | step) >> np.arange(EPISODE_BITS + STEP_BITS) & 1).astype(np.int8)


def from_bits(bits):
    assert set(bits.tolist()) <= {0, 1}, "a binary part was changed"
    return divmod(int(bits @ 2 ** np.arange(len(bits))), 2**STEP_BITS)


class Traced(gymnasium.Env):
    def __init__(self, **design):
        self.design = design = Design(**design)
        reach = np.inf if design.dtype.startswith("float") else 2**31 - 1
        parts = [
            (design.id_key, spaces.MultiBinary(EPISODE_BITS + STEP_BITS)),
            ("reading", spaces.Box(-reach, reach, design.shape, design.dtype)),
        ]
        if design.has_masks and design.mask_place == "observation":
            parts.append(("action_mask", spaces.MultiBinary(CHOICES)))
        if design.has_masks and design.mask_place == "method":
            self.action_masks = lambda: design.mask(self.episode, self.t)
        self.observation_space = spaces.Dict(parts)
        self.action_space = spaces.Box(-3, 5, (2,)) if design.is_continuous else spaces.Discrete(CHOICES, start=-1)
        self._buffer = np.zeros(design.shape, design.dtype)

    def _seen(self):
        design, info = self.design, {}
        self._buffer = self._buffer if design.reuses_buffer else self._buffer.copy()
        self._buffer[:] = design.reading(self.episode, self.t)
        seen = {design.id_key: to_bits(self.episode, self.t), "reading": self._buffer}
        if design.has_masks and design.mask_place != "method" and (self.t or design.mask_place != "late info"):
            (seen if design.mask_place == "observation" else info)["action_mask"] = design.mask(self.episode, self.t)
        return seen, info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.t = int(self.np_random.integers(2**EPISODE_BITS)), 0
        return self._seen()

    def step(self, action):
        design = self.design
        assert action in self.action_space
        assert not design.has_masks or design.mask(self.episode, self.t)[action + 1], "an illegal action"
        reward = design.reward(self.episode, self.t)
        self.t += 1
        is_over, terminates = self.t == design.length(self.episode), design.terminates(self.episode)
        seen, info = self._seen()
        return seen, reward, is_over and terminates, is_over and not terminates, info


class TracedPair(ParallelEnv):
    """Two agents, each in an episode of its own."""

    possible_agents = ("a_0", "a_1")

    def __init__(self, **design):
        self._envs = {agent: Traced(**design) for agent in self.possible_agents}

    def observation_space(self, agent):
        return self._envs[agent].observation_space

    def action_space(self, agent):
        return self._envs[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        seeds = [None, None] if seed is None else [seed, seed + 1]
        replies = {agent: self._envs[agent].reset(seed=own) for agent, own in zip(self.agents, seeds, strict=True)}
        return tuple({agent: reply[i] for agent, reply in replies.items()} for i in range(2))

    def step(self, actions):
        replies = {agent: self._envs[agent].step(action) for agent, action in actions.items()}
        self.agents = [agent for agent, reply in replies.items() if not (reply[2] or reply[3])]
        return tuple({agent: reply[i] for agent, reply in replies.items()} for i in range(5))
