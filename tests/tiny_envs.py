"""Envs whose right answer is known, and envs that misbehave. Jobs find them as `env.id=tests.tiny_envs:Name-v0`."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Tiny(gym.Env):
    """Two choices, as a Discrete action or as the sign of a continuous one."""

    observation_space = Box(-np.inf, np.inf, (2,))

    def __init__(self, continuous=False):
        self.action_space = Box(3.0, 5.0, (1,)) if continuous else Discrete(2, start=1)

    def choice(self, action):
        assert self.action_space.contains(action), action
        return int(np.ravel(action)[0] > 4) if isinstance(self.action_space, Box) else int(action) - 1


class Doors(Tiny):
    """The start has two doors. Door 1 pays 1 and terminates. Door 0 pays nothing, and a time limit cuts the episode
    on the threshold of a garden that pays 3. Half of all episodes begin in the garden, or in a swamp that costs 9.

    Door 0 is right. It looks wrong if a time limit counts as termination; if the bootstrap uses the next episode's
    first observation; and if termination bootstraps, since door 1 shows the garden too.
    """

    START, GARDEN, SWAMP = (np.array(x, np.float32) for x in ([0, 0], [1, 0], [0, 1]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = [self.START, self.START, self.GARDEN, self.SWAMP][self.np_random.integers(4)]
        return self.place, {}

    def step(self, action):
        choice = self.choice(action)
        if isinstance(self.action_space, Box):  # by chance, so that a deterministic actor has a slope to follow
            choice = int(action[0] > self.np_random.uniform(3, 5))
        if self.place is not self.START:
            return self.START, 3.0 if self.place is self.GARDEN else -9.0, True, False, {}
        return self.GARDEN, float(choice), choice == 1, choice == 0, {}


class Cue(Tiny):
    """Pays 1 for repeating a cue, which is a step of `scale` in a number near `offset`."""

    def __init__(self, continuous=False, offset=0.0, scale=1.0):
        super().__init__(continuous)
        self.offset, self.scale = offset, scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        self.seen = np.array([self.offset + self.scale * (2 * self.cue - 1), 0], np.float32)
        return self.seen, {}

    def step(self, action):
        return self.seen, float(self.choice(action) == self.cue), True, False, {}


class Faulty(Cue):
    """At its step `at`: gives NaN, raises, or hangs. With `once`, only the first process to claim that file does."""

    def __init__(self, fault, at=50, once=None):
        super().__init__()
        self.fault, self.left, self.once = fault, at, once

    def step(self, action):
        self.left -= 1
        if self.left == 0 and self._claims():
            if self.fault == "poison":
                return self.seen, float("nan"), True, False, {}
            if self.fault == "raise":
                raise OSError("the simulator fell over")
            time.sleep(200)
        return super().step(action)

    def _claims(self):
        try:
            if self.once:
                Path(self.once).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True


class Scribe(Cue):
    """Reads files by relative paths, writes one, and fails in the folder that the file `doomed` names."""

    def __init__(self, settings, doomed):
        super().__init__()
        if Path.cwd().name.startswith("member_"):
            with open("diary.txt", "a") as diary:
                print(Path.cwd().name, Path(settings).read_text(), Path("data/fixed.txt").read_text(), file=diary)
            if Path(doomed).read_text() == Path.cwd().name:
                raise OSError("<b>the simulator</b> fell over")


class Paced(gym.Wrapper):
    """Sleeps at each step until the file `gate` exists, so that a run lasts for as long as a test needs it to."""

    def __init__(self, env, gate, seconds=0.002):
        super().__init__(env)
        self.gate, self.seconds = gate, seconds

    def step(self, action):
        if self.gate and not os.path.exists(self.gate):
            time.sleep(self.seconds)
        else:
            self.gate = None
        return self.env.step(action)


class SlowOnOne(gym.Wrapper):
    """Sleeps at each step: `slow` seconds in the job whose record is the file `who`, and `usual` in the others."""

    def __init__(self, env, who, usual=0.0, slow=0.005):
        super().__init__(env)
        record = Path(who)
        self.seconds = slow if record.exists() and f'"pid": {os.getpid()},' in record.read_text() else usual

    def step(self, action):
        time.sleep(self.seconds)
        return self.env.step(action)


for cls in (Doors, Cue, Faulty, Scribe):
    gym.register(f"{cls.__name__}-v0", cls)
