"""Envs as people write them, each with a return that can be worked out by hand."""

import os

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


def reading(*values):
    return np.float32(values)


class OneStep(gymnasium.Env):
    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.begin(), {}

    def begin(self):
        return reading(0)

    def pay(self, action):
        return 0.0

    def step(self, action):
        return np.zeros(self.observation_space.shape, self.observation_space.dtype), self.pay(action), True, False, {}


class Pay(OneStep):
    def __init__(self, size=1):
        self.size = size

    def pay(self, action):
        return float(self.size)


class Offset(OneStep):
    action_space = Discrete(5)

    def pay(self, action):
        return 100.0 + action


class HugeOffset(Offset):
    def pay(self, action):
        return 1e10 + action


class Invest(OneStep):
    """400 steps, paid only at the end: 1, or 2 after an investment of 0.1 at the step before."""

    observation_space = Box(0, 1, (2,))

    def begin(self):
        self.t = self.invested = 0
        return reading(0, 0)

    def step(self, action):
        self.t, reward = self.t + 1, 0.0
        if self.t == 399:
            self.invested, reward = action, -0.1 * action
        if self.t == 400:
            reward = 1.0 + self.invested
        return reading(self.t == 398, self.invested), reward, self.t == 400, False, {}


OFFERS = {0: 0, 0.01: 0, 1: 1, 2: 2}


class Offers(OneStep):
    """From its 50th episode on, the offer is sometimes a hundred times what it has been."""

    observation_space, action_space, episodes = Box(0, 2, (1,)), Discrete(3), 0

    def begin(self):
        self.episodes += 1
        self.offer = list(OFFERS)[self.np_random.integers(2 if self.episodes < 50 else 4)]
        return reading(self.offer)

    def pay(self, action):
        return float(action == OFFERS[self.offer])


class Threshold(OneStep):
    """Saying whether a reading is in the upper half of its range pays 1."""

    def __init__(self, start=100.0, is_bounded=False):
        self.start = start
        self.observation_space = Box(*((start, start + 2) if is_bounded else (-np.inf, np.inf)), (1,), np.float64)

    def begin(self):
        self.value = self.start + self.np_random.uniform(0, 2, 1)
        return self.value

    def step(self, action):
        return self.value, float(action == (self.value[0] > self.start + 1)), True, False, {}


class Centring(gymnasium.ObservationWrapper):
    total = count = 0

    def observation(self, observation):
        self.total, self.count = self.total + observation, self.count + 1
        return observation - self.total / self.count


class Noisy(gymnasium.ObservationWrapper):
    def __init__(self, env, seed=None):
        super().__init__(env)
        self.rng = np.random.default_rng(seed)

    def observation(self, observation):
        return observation + self.rng.normal(0, 0.01)


class Picture(OneStep):
    observation_space = Box(0, 255, (8, 8), np.uint8)

    def begin(self):
        return np.full((8, 8), 200, np.uint8)


class Scale(gymnasium.ObservationWrapper):
    def observation(self, image):
        return image / 255


class Bonus(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward + 10.0


class TwoRewards(OneStep):
    def pay(self, action):
        return np.array([1.0, 2.0])


class Summed(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward.sum()


class Aim(OneStep):
    """The right action is the observation."""

    observation_space = Box(-1, 1, (1,))

    def __init__(self, bound):
        self.action_space = Box(-bound, bound, (1,))

    def begin(self):
        self.target = reading(self.np_random.uniform(-1, 1))
        return self.target

    def pay(self, action):
        return -float(abs(action - self.target)[0])


class Push(OneStep):
    action_space = Box(-10, 10, (1,))

    def pay(self, action):
        return float(action[0]) / 10


class NoOptions(OneStep):
    level = 0

    def reset(self, seed=None):
        return reading(0), {}

    def pay(self, action):
        return float(self.level)


class OldClock:
    """The old API, with a `done` at step 5 that says nothing of its reason."""

    observation_space, action_space = Box(0, 5, (1,)), Discrete(2)

    def reset(self):
        self.t = 0
        return reading(0)

    def step(self, action):
        self.t += 1
        return reading(self.t), 1.0, self.t == 5, {}


class Orders(OneStep):
    def __init__(self, config):
        self.size = config.pop("size", 1)

    def pay(self, action):
        return float(self.size)


class Shelf(OneStep):
    """It keeps the list that it was given. Each step sells one of 10."""

    observation_space = Box(0, 10, (1,))

    def __init__(self, stock):
        self.stock = stock

    def begin(self):
        self.stock[0] = 10
        return reading(10)

    def step(self, action):
        self.stock[0] -= 1
        return reading(*self.stock), 1.0, self.stock[0] <= 0, False, {}


WORLD = [10]


class OneWorld(Shelf):
    def __init__(self):
        super().__init__(WORLD)


class GlobalChance(OneStep):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            np.random.seed(seed)
        return reading(np.random.rand()), {}


class Corner(OneStep):
    def __init__(self, goal):
        self.goal = goal

    def pay(self, action):
        return float(self.goal == (1, 1))


class Cards(OneStep):
    """Play each of 5 cards once."""

    observation_space = Dict(action_mask=Box(0, 1, (5,), np.int8), turn=Box(0, 5, (1,)))
    action_space = Discrete(5)

    def begin(self):
        self.hand = np.ones(5, np.int8)
        return self._seen()

    def _seen(self):
        return {"action_mask": self.hand.copy(), "turn": reading(5 - self.hand.sum())}

    def step(self, action):
        assert self.hand[action], "an illegal card"
        self.hand[action] = 0
        return self._seen(), 1.0, not self.hand.any(), False, {}


class Trap(OneStep):
    """Action 0 leads to a trap whose one legal action pays -1. Action 1 ends the episode with -0.7."""

    observation_space, action_space = Discrete(2), Discrete(8)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {"action_mask": np.arange(8) < 2}

    def step(self, action):
        if self.place == 0 and action == 0:
            self.place = 1
            return 1, 0.0, False, False, {"action_mask": np.arange(8) < 1}
        return 0, -1.0 if self.place else -0.7, True, False, {}


class Year(OneStep):
    """Episodes of 3,000 steps, which the env ends itself."""

    def begin(self):
        self.t = 0
        return reading(0)

    def step(self, action):
        self.t += 1
        return reading(0), -1.0, False, self.t == 3000, {}


class Fragile(OneStep):
    """One seeded episode in 5 is hard, and pays -100 or raises."""

    def __init__(self, raises=False):
        self.raises = raises

    def reset(self, *, seed=None, options=None):
        self.is_hard = seed is not None and seed % 5 == 0
        return reading(0), {}

    def pay(self, action):
        if self.is_hard and self.raises:
            raise RuntimeError("the solver diverged")
        return -100.0 if self.is_hard else 1.0


class Days(OneStep):
    observation_space, day = Box(0, 99, (1,)), -1

    def begin(self):
        self.day = (self.day + 1) % 100
        return reading(self.day)

    def pay(self, action):
        return float(self.day)


class Rig(OneStep):
    """Its reset does not rewind the cursor into its 50 rows."""

    observation_space, cursor = Box(0, 50, (1,)), 0

    def begin(self):
        self.t = 0
        return reading(range(50)[self.cursor])

    def step(self, action):
        self.t, self.cursor = self.t + 1, self.cursor + 1
        return reading(range(50)[self.cursor]), 1.0, self.t == 40, False, {}


class Walls(OneStep):
    """It pays -1 for its optional file, and -10 for each map."""

    def pay(self, action):
        return -float(os.path.exists("walls.json")) - 10 * len(os.listdir("maps"))


class Scribe(OneStep):
    def __init__(self, file):
        with open(file, "r+") as stream:
            if os.path.basename(os.getcwd()).startswith("member_"):  # and not in the launcher
                stream.write("mine")


class Fork(OneStep):
    """Action 0 pays 0 and then 5. Action 1 pays 1 and then 0."""

    observation_space = Box(0, 1, (3,))

    def begin(self):
        self.place = 0
        return reading(1, 0, 0)

    def step(self, action):
        was, self.place = self.place, self.place or 1 + action
        return np.eye(3, dtype=np.float32)[self.place], float([action, 5, 0][was]), was != 0, False, {}


class Walk(OneStep):
    """Reaching the goal pays 1 and ends the episode. It has no compute_terminated."""

    observation_space = Dict(dict.fromkeys(("observation", "achieved_goal", "desired_goal"), Box(0, 4, (1,))))

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1).astype(float)

    def _seen(self):
        return {"observation": self.at, "achieved_goal": self.at, "desired_goal": self.goal}

    def begin(self):
        self.at, self.goal = map(reading, self.np_random.choice(5, 2, replace=False))
        self.t = 0
        return self._seen()

    def step(self, action):
        self.at, self.t = (self.at + 2 * action - 1).clip(0, 4), self.t + 1
        is_there = bool(self.at == self.goal)
        return self._seen(), float(is_there), is_there, self.t == 12, {"effort": 0.0}


class WalkInBatches(Walk):
    def compute_reward(self, achieved, desired, infos):
        return np.array(
            [float((a == d).all()) - info["effort"] for a, d, info in zip(achieved, desired, infos, strict=True)]
        )
