"""The border between an env's own observations and actions and the arrays that policies work with."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rlexp.core.errors import ConfigError
from rlexp.core.space_json import space_from_json, space_to_json

# Some envs write "unbounded" as the largest float32.
_UNBOUNDED = 1e30


class Spaces:
    """Observations become float32 vectors, with discrete parts one-hot.

    A policy's discrete action counts from 0. Its continuous action is a vector in which -1 and 1 stand for the
    env's bounds; where the env has no bounds the number is passed as it is.
    """

    def __init__(self, observation: gym.Space[Any], action: gym.Space[Any]) -> None:
        self.observation, self.action = observation, action
        _check_observation(observation)
        self.observation_size = gym.flatdim(observation)
        self.discrete = isinstance(action, gym.Discrete)
        if isinstance(action, gym.Discrete):
            self.action_size, self.bounded = int(action.n), True
        elif isinstance(action, gym.Box) and np.issubdtype(action.dtype or float, np.floating):
            self._low, self._high = action.low.astype(np.float64).ravel(), action.high.astype(np.float64).ravel()
            finite = (self._low > -_UNBOUNDED) & (self._high < _UNBOUNDED)
            low, high = np.where(finite, self._low, -1.0), np.where(finite, self._high, 1.0)
            self._middle, self._reach = (high + low) / 2, (high - low) / 2
            self.action_size, self.bounded = finite.size, bool(finite.all())
        else:
            raise ConfigError(
                f"Actions must be Discrete or a Box of floats, but the env's are {action}. "
                "Convert them with an action wrapper in env.wrappers."
            )

    def encode(self, observation: Any) -> np.ndarray:
        """One observation as the env gives it -> [observation_size]."""
        if isinstance(self.observation, gym.Box):
            return np.asarray(observation, np.float32).reshape(self.observation_size)
        return np.asarray(gym.flatten(self.observation, observation), np.float32).reshape(self.observation_size)

    def decode(self, actions: np.ndarray) -> np.ndarray:
        """A policy's actions, [N] or [N, action_size] -> N actions inside the env's bounds."""
        if isinstance(self.action, gym.Discrete):
            return actions + self.action.start
        inside = np.minimum(np.maximum(self._middle + self._reach * actions, self._low), self._high)
        return inside.astype(self.action.dtype).reshape(len(actions), *(self.action.shape or ()))

    def scaling(self) -> tuple[np.ndarray, ...]:
        """What `decode` adds to a continuous action, multiplies it by, and clips it to from below and above."""
        return self._middle, self._reach, self._low, self._high

    def fits(self, other: "Spaces") -> bool:
        """Whether a policy for `other` can act here."""
        return self.observation_size == other.observation_size and self.action == other.action

    def __str__(self) -> str:
        return f"observations {self.observation} and actions {self.action}"

    def encode_action(self, action: np.ndarray) -> np.ndarray:
        """One action as the env takes it -> as a policy would have given it."""
        if isinstance(self.action, gym.Discrete):
            return action - self.action.start
        return ((action.ravel() - self._middle) / np.where(self._reach, self._reach, 1.0)).astype(np.float32)

    def holds_actions(self, actions: np.ndarray, clipped: bool) -> bool:
        """Whether a policy can have given these. Unless `clipped`, continuous ones may lie beyond the bounds."""
        if self.discrete:
            return bool(((actions >= 0) & (actions < self.action_size)).all())
        return not (clipped and self.bounded) or bool((abs(actions) <= 1 + 1e-5).all())

    def to_json(self) -> dict[str, Any]:
        return {"observation": space_to_json(self.observation), "action": space_to_json(self.action)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Spaces":
        return cls(space_from_json(data["observation"]), space_from_json(data["action"]))


def leaves(space: gym.Space[Any], path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], gym.Space[Any]]]:
    """The parts that are no Dict or Tuple, each with the keys that lead to it, in the order of flattening."""
    if isinstance(space, gym.Dict | gym.Tuple):
        for key, part in space.items() if isinstance(space, gym.Dict) else enumerate(space):
            yield from leaves(part, (*path, key))
    else:
        yield path, space


def _check_observation(space: gym.Space[Any]) -> None:
    if isinstance(space, gym.Dict | gym.Tuple):
        for part in space.values() if isinstance(space, gym.Dict) else space:
            _check_observation(part)
    elif not isinstance(space, gym.Box | gym.Discrete | gym.MultiDiscrete | gym.MultiBinary):
        raise ConfigError(f"Observations of {space} are not supported. Convert them with a wrapper in env.wrappers.")
    elif isinstance(space, gym.Box) and space.dtype == np.uint8 and len(space.shape) >= 3:
        raise ConfigError(
            f"The env gives images of shape {space.shape}, and there is no image encoder. "
            "To treat the pixels as one vector, add env.wrappers=[gymnasium.wrappers.FlattenObservation]."
        )
