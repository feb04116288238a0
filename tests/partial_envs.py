"""Envs that hide things, forbid actions, or take actions of several kinds."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

ACTIONS = {
    "discrete": Discrete(4, start=-1),
    "multi": MultiDiscrete([3, 2]),
    "binary": MultiBinary(2),
    "box": Box(-2, 2, (2,)),
    "boxes": Tuple([Box(-2, 2, ()), Box(0, 9, (2,), np.int32)]),
    "choices": Dict(a=Discrete(2), b=Discrete(3)),
    "mixed": Dict(aim=Box(0, 4, (2,)), gear=Discrete(3, start=1), more=Tuple([MultiDiscrete([2, 2]), Box(-1, 1, ())])),
}
CHOICES = {"discrete": [4], "multi": [3, 2], "binary": [2, 2], "choices": [2, 3], "mixed": [3, 2, 2]}


def chosen(kind, action):
    if kind == "mixed":
        return [action["gear"] - 1, *action["more"][0]]
    return list(action.values()) if kind == "choices" else np.ravel(action + (kind == "discrete"))


class Cue(gymnasium.Env):
    """The first step shows a sign, and the step `delay` later pays 1 for repeating it."""

    observation_space = Box(-1, 1, (2,))

    def __init__(self, delay=10, continuous=False):
        self.action_space, self._delay = Box(-1, 1, (1,)) if continuous else Discrete(2), delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cue, self._steps = self.np_random.choice([-1, 1]), 0
        return np.array([self._cue, 0], np.float32), {}

    def step(self, action):
        ends, self._steps = self._steps == self._delay, self._steps + 1
        is_right = (np.sum(action) > 0) == (self._cue > 0)
        return np.array([0, self._steps == self._delay], np.float32), float(ends and is_right), ends, False, {}


class Strict(gymnasium.Env):
    """Raises on an action that is outside its space or its mask. Episodes end in both ways, with an empty mask."""

    def __init__(self, kind="discrete", where="info", stuck_at=None, masked=True):
        self.action_space, self._kind, self._where = ACTIONS[kind], kind, where if masked else None
        self._choices, self._stuck_at = CHOICES.get(kind, []), stuck_at
        parts = {"seen": Box(-9, 9, (3,)), "secret": Box(-9, 9, (2,)), "note": Text(5)}
        parts |= {"action_mask": MultiBinary(sum(self._choices))} if self._where == "observation" else {}
        self.observation_space = Dict(parts)
        if self._where == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._observe(False)

    def _observe(self, is_over):
        rng, parts = self.np_random, [self.np_random.random(count) < 0.4 for count in self._choices]
        for part in parts:
            part[rng.integers(len(part))] = True
        self._parts, self.mask = parts, np.concatenate([[], *parts]).astype(np.int8)
        self.mask *= not (is_over or self._steps == self._stuck_at)
        observation = {"seen": rng.normal(size=3).astype(np.float32), "secret": rng.normal(size=2).astype(np.float32)}
        observation |= {"note": "hello"} | ({"action_mask": self.mask} if self._where == "observation" else {})
        return observation, {"action_mask": self.mask} if self._where == "info" else {}

    def step(self, action):
        assert self.action_space.contains(action), action
        if self._where:
            assert all(part[i] for part, i in zip(self._parts, chosen(self._kind, action), strict=True)), "illegal"
        self._steps += 1
        terminated = self.np_random.random() < 0.08
        observation, info = self._observe(terminated)
        return observation, self.np_random.normal(), terminated, self._steps == 12, info


def strict_vector(num_envs, mode, **kwargs):
    return gymnasium.vector.SyncVectorEnv([lambda: Strict(**kwargs)] * num_envs, autoreset_mode=mode)


class Lever(gymnasium.Env):
    """One step: pull the lever that is shown, as far as is shown. Both are needed for a return near 1."""

    observation_space = Box(-1, 1, (2,))
    action_space = Dict(how_far=Box(0, 10, (1,)), which=Discrete(2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._goal = np.array([self.np_random.choice([-1, 1]), self.np_random.uniform(-0.6, 0.6)], np.float32)
        return self._goal, {}

    def step(self, action):
        miss = abs(action["how_far"][0] - 5 - 5 * self._goal[1]) / 5
        return self._goal, float(action["which"] == (self._goal[0] > 0)) - miss, True, False, {}


class Secret(gymnasium.Env):
    """One step, whose reward is the secret whatever the action."""

    observation_space, action_space = Dict(seen=Box(-1, 1, (1,)), secret=Box(-1, 1, (1,))), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._now = {key: self.np_random.uniform(-1, 1, 1).astype(np.float32) for key in ("seen", "secret")}
        return self._now, {}

    def step(self, action):
        return self._now, float(self._now["secret"][0]), True, False, {}
