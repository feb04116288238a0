"""Pendulum and CartPole for a whole batch at once, with the dynamics of Gymnasium's."""

from abc import abstractmethod

import numpy as np
from gymnasium.spaces import Box, Discrete

from rlexp.core.spaces import Spaces
from rlexp.envs.batched import BatchedEnv


class _Classic(BatchedEnv):
    """Envs whose `state` [S, N] starts uniformly within plus or minus `spread` [S]."""

    def __init__(self, spaces: Spaces, count: int, limit: int, spread: list[float]) -> None:
        super().__init__(spaces, count)
        self._limit, self._spread = limit, np.array(spread)
        self._age = np.zeros(count, np.int64)
        self.state = np.zeros((len(spread), count))

    def reset(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._restart(np.ones(self.count, bool))

    def step(self, actions: np.ndarray) -> None:
        self._advance(actions)
        self._observe()
        self._age += 1
        np.greater_equal(self._age, self._limit, out=self.truncated)
        if (done := self.terminated | self.truncated).any():
            self.final_observation[:] = self.observation
            self._restart(done)

    def _restart(self, which: np.ndarray) -> None:
        self.state[:, which] = self._rng.uniform(-self._spread, self._spread, (which.sum(), len(self._spread))).T
        self._age[which] = 0
        self._observe()

    @abstractmethod
    def _advance(self, actions: np.ndarray) -> None:
        """Write `state`, `reward` and `terminated`."""

    @abstractmethod
    def _observe(self) -> None:
        """Write `observation` from `state`."""


class Pendulum(_Classic):
    """A rod of mass 1 and length 1, to be swung upright. State: angle from upright, angular speed."""

    id = "Pendulum-v1"
    DT, MAX_SPEED, MAX_TORQUE = 0.05, 8.0, 2.0

    def __init__(self, count: int, limit: int | None = None, *, g: float = 10.0) -> None:
        reach = np.array([1, 1, self.MAX_SPEED], np.float32)
        spaces = Spaces(Box(-reach, reach), Box(-self.MAX_TORQUE, self.MAX_TORQUE, (1,)))
        super().__init__(spaces, count, limit or 200, [np.pi, 1.0])
        self._g = g

    def _advance(self, actions: np.ndarray) -> None:
        angle, speed = self.state
        torque = np.minimum(np.maximum(actions[:, 0], -self.MAX_TORQUE), self.MAX_TORQUE)
        tilt = (angle + np.pi) % (2 * np.pi) - np.pi
        np.negative(tilt * tilt + 0.1 * speed * speed + 0.001 * torque * torque, out=self.reward)
        speed += (1.5 * self._g * np.sin(angle) + 3 * torque) * self.DT
        np.minimum(np.maximum(speed, -self.MAX_SPEED), self.MAX_SPEED, out=speed)
        angle += speed * self.DT

    def _observe(self) -> None:
        angle, speed = self.state
        self.observation[:, 0], self.observation[:, 1], self.observation[:, 2] = np.cos(angle), np.sin(angle), speed


class CartPole(_Classic):
    """A pole balanced on a cart that is pushed left or right. State: position, speed, angle, angular speed."""

    id = "CartPole-v1"
    DT, G, PUSH = 0.02, 9.8, 10.0
    MASS, POLE_MASS, HALF_LENGTH = 1.1, 0.1, 0.5
    MAX_POSITION, MAX_ANGLE = 2.4, np.radians(12)

    def __init__(self, count: int, limit: int | None = None, *, sutton_barto_reward: bool = False) -> None:
        reach = np.array([2 * self.MAX_POSITION, np.inf, 2 * self.MAX_ANGLE, np.inf], np.float32)
        super().__init__(Spaces(Box(-reach, reach), Discrete(2)), count, limit or 500, [0.05] * 4)
        self._only_punish = sutton_barto_reward

    def _advance(self, actions: np.ndarray) -> None:
        position, speed, angle, spin = self.state
        sin, cos = np.sin(angle), np.cos(angle)
        lever = self.POLE_MASS * self.HALF_LENGTH / self.MASS
        drive = (2 * actions - 1) * (self.PUSH / self.MASS) + lever * spin * spin * sin
        turn = (self.G * sin - cos * drive) / (self.HALF_LENGTH * 4 / 3 - lever * cos * cos)
        position += self.DT * speed
        speed += self.DT * (drive - lever * turn * cos)
        angle += self.DT * spin
        spin += self.DT * turn
        np.logical_or(abs(position) > self.MAX_POSITION, abs(angle) > self.MAX_ANGLE, out=self.terminated)
        self.reward[:] = -1.0 * self.terminated if self._only_punish else 1.0

    def _observe(self) -> None:
        self.observation[:] = self.state.T
