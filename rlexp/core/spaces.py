"""The border between an env's own observations and actions and the arrays that policies work with."""

from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rlexp.core.errors import ConfigError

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

    def to_json(self) -> dict[str, Any]:
        return {"observation": _to_json(self.observation), "action": _to_json(self.action)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Spaces":
        return cls(_from_json(data["observation"]), _from_json(data["action"]))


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


def _to_json(space: gym.Space[Any]) -> dict[str, Any]:
    match space:
        case gym.Box():
            # As text, since JSON has no infinity.
            low, high = space.low.astype(str).tolist(), space.high.astype(str).tolist()
            return {"type": "Box", "low": low, "high": high, "dtype": str(space.dtype)}
        case gym.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case gym.MultiDiscrete():
            return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
        case gym.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case gym.Tuple():
            return {"type": "Tuple", "spaces": [_to_json(part) for part in space]}
        case gym.Dict():
            return {"type": "Dict", "spaces": [[key, _to_json(part)] for key, part in space.items()]}
    raise TypeError(f"{space} cannot be stored")


def _from_json(data: dict[str, Any]) -> gym.Space[Any]:
    match data["type"]:
        case "Box":
            text = [np.array(data[key]) for key in ("low", "high")]
            low, high = (np.asarray(x == "True" if data["dtype"] == "bool" else x).astype(data["dtype"]) for x in text)
            return gym.Box(low, high, low.shape, low.dtype.type)
        case "Discrete":
            return gym.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return gym.MultiDiscrete(data["nvec"], start=data["start"])
        case "MultiBinary":
            return gym.MultiBinary(data["n"])
        case "Tuple":
            return gym.Tuple([_from_json(part) for part in data["spaces"]])
        case "Dict":
            # As pairs, which keeps the order that the observation was flattened in.
            return gym.Dict([(key, _from_json(part)) for key, part in data["spaces"]])
    raise ValueError(f"unknown kind of space: {data['type']}")
