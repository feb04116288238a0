"""Envs as people write them: slow, heavy, or with spaces and values that are not quite meant."""

import ctypes
import fcntl
import multiprocessing
import os
import subprocess
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Aim(gym.Env):
    """Name a number between -1 and 1 that is shown. The best return is 0, and ignoring the number scores -4."""

    observation_space = action_space = Box(-1, 1, (1,))
    observation_offset = action_offset = 0.0
    length = 8

    def show(self):
        self.target = self.np_random.uniform(-1, 1)
        return np.array([self.observation_offset + self.target], self.observation_space.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show(), {}

    def step(self, action):
        self.steps += 1
        miss = abs(float(action[0]) - self.action_offset - self.target)
        return self.show(), -miss, False, self.steps >= self.length, {}


class NoRealLimit(Aim):
    action_space = Box(-99999, 99999, (1,))


class AtLeast(Aim):
    action_space, action_offset = Box(20, np.inf, (1,)), 22.0


class PartlyBounded(Aim):
    action_space, action_offset = Box(np.float32([-np.inf, -1]), np.float32([-20, 1])), -22.0


class Clock(Aim):
    observation_space, observation_offset = Box(0, np.inf, (1,), np.float64), 1.7e9


class Glitch(Aim):
    """A sensor reports "no reading" once, in an observation or in a reward."""

    observation_space = Box(-np.inf, np.inf, (1,))

    def __init__(self, at=100, part=0):
        self.left, self.part = at, part

    def step(self, action):
        reply, self.left = list(super().step(action)), self.left - 1
        if self.left == 0:
            reply[self.part] = reply[self.part] * 0 - 999999
        return tuple(reply)


class BeforeGymnasium(Aim):
    def reset(self):
        return super().reset()[0]

    def step(self, action):
        observation, reward, _, done, info = super().step(action)
        return observation, reward, done, info


class NoSeed(Aim):
    def reset(self):
        return super().reset()


class HalfPorted(BeforeGymnasium):
    """Its signatures are Gymnasium's, and what it returns is not."""

    def reset(self, **kwargs):
        return super().reset()


class NeverEnds(Aim):
    length = float("inf")


class Unseeded(Aim):
    def show(self):
        self.np_random = np.random.default_rng()
        return super().show()


class FloatImage(Aim):
    observation_space = Box(0, 1, (12, 12, 3))

    def show(self):
        return np.full((12, 12, 3), super().show()[0] / 2 + 0.5, np.float32)


def hold(seconds, how="sleep"):
    """Pass the time in Python, in native code that ignores signals, or in native code that holds Python's lock too."""
    if how == "sleep":
        return time.sleep(seconds)
    libc = ctypes.CDLL(None) if how == "native" else ctypes.PyDLL(None)
    return libc.system(f"sleep {seconds}".encode())


class Slow(Aim):
    """Takes `start` seconds for its first reset, `step` for each step, and `pause` once, at its step `at`."""

    def __init__(self, start=0.0, step=0.0, pause=0.0, at=0, how="sleep"):
        self.start_s, self.step_s, self.pause_s, self.left, self.how = start, step, pause, at, how

    def reset(self, *, seed=None, options=None):
        time.sleep(self.start_s)
        self.start_s = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.left -= 1
        hold(self.pause_s, self.how) if self.left == 0 else time.sleep(self.step_s)
        return super().step(action)


class PaidAtTheEnd(gym.Env):
    """Its resets are slow. It shows 1 before the last step, so the mean observation is the share of endings."""

    observation_space, action_space, LENGTH = Box(0, 1, (1,)), Discrete(2), 40

    def reset(self, *, seed=None, options=None):
        time.sleep(0.1)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        ends = self.steps == self.LENGTH
        return np.float32([self.steps == self.LENGTH - 1]), float(ends), ends, False, {}


class Heavy(Slow):
    """Holds a lock for its `worker` number, starts programs that it never ends, and notes what it does in `folder`."""

    def __init__(self, folder, worker=None, children=False, fail_at=0, **pace):
        super().__init__(**pace)
        self.folder, self.worker, self.fail_at = Path(folder), worker, fail_at
        if worker is not None:
            self.lock = open(self.folder / f"{worker}.lock", "w")  # noqa: SIM115
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if children:
            subprocess.Popen(["sleep", "300"], start_new_session=True)
            multiprocessing.get_context("fork").Process(target=time.sleep, args=[300]).start()
        self.note("made")

    def note(self, what):
        with open(self.folder / "notes", "a") as notes:
            print(what, self.worker, os.environ.get("RLEXP_JOB_ID", "launcher").partition("-")[0], file=notes)

    def step(self, action):
        self.fail_at -= 1
        if self.fail_at == 0:
            raise OSError("the simulator fell over")
        return super().step(action)

    def close(self):
        self.note("closed")
        if self.worker is not None:
            self.lock.close()


def notes(folder, what):
    """The worker and the role of each Heavy that was made, or closed."""
    lines = [line.split() for line in (folder / "notes").read_text().splitlines()]
    return sorted((worker, role) for kind, worker, role in lines if kind == what)


class Strict(Aim):
    """It gives a mask, and raises at an illegal action."""

    action_space = Discrete(2)

    def action_masks(self):
        return [True, False]

    def step(self, action):
        if action:
            raise ValueError("illegal move")
        return super().step([0.0])
