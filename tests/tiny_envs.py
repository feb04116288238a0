"""Envs whose right answer is known, and envs that misbehave. Jobs find them as `env.id=tests.tiny_envs:Name-v0`."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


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
    """At its step `at`: gives NaN, raises, crashes or hangs. With `once`, only the first to claim that file does."""

    def __init__(self, fault, at=50, once=None, endless=False):
        super().__init__()
        self.fault, self.left, self.once, self.endless = fault, at, once, endless

    def step(self, action):
        self.left -= 1
        if self.left == 0 and self._claims():
            if self.fault == "poison":
                return self.seen, float("nan"), True, False, {}
            if self.fault == "raise":
                raise OSError("the simulator fell over")
            if self.fault == "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            time.sleep(200)
        return (self.seen, 0.0, False, False, {}) if self.endless else super().step(action)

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
        if "/member_" in os.getcwd():
            with open("diary.txt", "a") as diary:
                print(Path.cwd().name, Path(settings).read_text(), Path("data/fixed.txt").read_text(), file=diary)
            if Path(doomed).read_text() == Path.cwd().name:
                raise OSError("<b>the simulator</b> fell over")


class Parts(gym.Env):
    """Two cues, one in a picture and one in a number. Each half of the action pays 0.5 for repeating one."""

    observation_space = Dict(eye=Box(0, 255, (8, 8, 3), np.uint8), more=Tuple([Discrete(2, start=7), Box(0, 1, ())]))

    def __init__(self, action):
        boxes = {"box": Box(2, 4, (2, 1)), "whole": Box(0, 1, (2,), np.int64)}
        self.action_space = {"multi": MultiDiscrete([2, 2], start=[5, 5]), "binary": MultiBinary(2), **boxes}[action]
        self.middle = {"multi": 5.5, "box": 3}.get(action, 0.5)
        self.picture = np.zeros((8, 8, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cues = self.np_random.integers(2, size=2)
        self.picture[:] = 0
        self.picture[2:6, 2:6, self.cues[0]] = 255
        self.seen = {"eye": self.picture, "more": (7 + int(self.cues[1]), 0.5)}
        return self.seen, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        rights = (np.ravel(action) > self.middle) == self.cues
        if self.middle == 3:  # a slope to follow, to a peak that is not where tanh saturates
            rights = 1 - abs(np.ravel(action) - 2.5 - self.cues)
        return self.seen, rights.mean(), True, False, {}


class Walk(gym.Env):
    """Counts its steps in a float64 buffer that it reuses, or in a list. The seed decides where episodes end."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Discrete(2)

    def __init__(self, lists=False):
        self.buffer, self.lists = np.zeros(2), lists

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer[:] = 0, self.np_random.integers(1, 7)
        return self.buffer.tolist() if self.lists else self.buffer, {"depth": -100}

    def step(self, action):
        self.buffer[0] += 1
        step, length = self.buffer
        info = {"depth": step, "nested": {"flag": np.bool_(True)}, "words": "are left out"}
        return self.buffer.tolist() if self.lists else self.buffer, step, step == length < 5, step == 5, info


class Noise(gym.Env):
    observation_space, action_space = Box(0, 255, (8, 8), np.uint8), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.np_random.integers(256, size=(8, 8), dtype=np.uint8), 0.0, False, False, {}


def walks(num_envs, mode, kind="Sync"):
    return getattr(gym.vector, f"{kind}VectorEnv")([Walk] * num_envs, autoreset_mode=mode)


def doors(num_envs):
    return gym.vector.SyncVectorEnv([Doors] * num_envs)


class Counting:
    episodes = 0

    def on_episode_end(self, episode):
        self.episodes += 1
        return {"episodes": self.episodes, "surplus": episode.total_reward - episode.info.get("depth", 0)}

    def on_update(self, frames, metrics):
        return {"twice_lr": 2 * metrics["lr"], "left_out": np.float32("nan")}

    def on_checkpoint(self, folder):
        return {"files": len(list(folder.iterdir()))}


class Clumsy:
    def on_update(self, frames, metrics):
        return {"share": 1 / (512 - frames)}


class Misspelt:
    def on_episode_ends(self, episode):
        return None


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


class Scaled(gym.RewardWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return reward * self.factor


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
