"""Converting between an env's own observations and actions and the arrays that policies work with."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rlexp.core.columns import Column
from rlexp.core.errors import ConfigError
from rlexp.core.observations import Layout
from rlexp.core.space_json import space_from_json, space_to_json

# Some envs write "unbounded" as the largest float32.
_UNBOUNDED = 1e30


class Spaces:
    """An env's spaces. Each observation becomes one row of an array, as `layout` describes.

    A policy's discrete action counts from 0, and is a vector if it has several parts. Its continuous action is a
    vector in which -1 and 1 stand for the env's bounds; where the env has no bounds the number is passed as it is.
    `fit_actions` changes that for bounds which would not work.
    """

    def __init__(self, observation: gym.Space[Any], action: gym.Space[Any], columns: Sequence[Column] = ()) -> None:
        """`columns` are those that the env declares. They describe an observation, as an action mask does."""
        self.observation, self.action, self.columns = observation, action, tuple(columns)
        self.layout = Layout(observation)
        self.encode = self.layout.encode
        self.discrete = isinstance(action, gym.Discrete | gym.MultiDiscrete | gym.MultiBinary)
        self.bounded = True
        self.choices: list[int] = []
        """How many values each part of a discrete action has."""
        if self.discrete:
            binary = np.full(action.shape or (), 2)
            counts = action.n if isinstance(action, gym.Discrete) else getattr(action, "nvec", binary)
            self.choices, self.start = np.ravel(counts).tolist(), np.asarray(getattr(action, "start", 0))
            self.action_size = sum(self.choices)
            self.action_shape: tuple[int, ...] = () if isinstance(action, gym.Discrete) else (len(self.choices),)
        elif isinstance(action, gym.Box):
            self._low, self._high = action.low.astype(np.float64).ravel(), action.high.astype(np.float64).ravel()
            self._low[~action.bounded_below.ravel()], self._high[~action.bounded_above.ravel()] = -np.inf, np.inf
            finite = (self._low > -_UNBOUNDED) & (self._high < _UNBOUNDED)
            low, high = np.where(finite, self._low, -1.0), np.where(finite, self._high, 1.0)
            self._middle, self._reach = self._plain_scaling = (high + low) / 2, (high - low) / 2
            self.action_size, self.bounded, self._finite = finite.size, bool(finite.all()), finite
            self.action_shape = (finite.size,)
        else:
            raise ConfigError(
                f"Actions must be Box, Discrete, MultiDiscrete or MultiBinary, but the env's are {action}. "
                "Convert them with an action wrapper in env.wrappers."
            )
        self.rounds = not self.discrete and not np.issubdtype(action.dtype or float, np.floating)

    def fit_actions(self, scale: float | None) -> None:
        """Let -1 and 1 reach no further than `scale`, around the allowed action that is nearest to 0.

        With no `scale`, only a dimension whose one bound is far on the wrong side of 0 changes: -1 or 1 is that bound.
        """
        if self.discrete:
            return
        if scale is None:
            changed = ~self._finite & ((self._low > 1) | (self._high < -1))
        else:
            changed, self.bounded = ~self._finite | (self._reach > scale), True
        reach = scale or 1.0
        middle = np.minimum(np.maximum(0, self._low + reach), self._high - reach)
        self.set_scaling(np.where(changed, middle, self._middle), np.where(changed, reach, self._reach))

    def set_scaling(self, middle: Any, reach: Any) -> None:
        self._middle, self._reach = np.array(middle, np.float64), np.array(reach, np.float64)

    def blank_observations(self, *shape: int) -> np.ndarray:
        return np.zeros((*shape, self.layout.size), self.layout.dtype)

    def blank_inputs(self, *shape: int) -> dict[str, np.ndarray]:
        """Zeroed arrays for observations and for each of the env's columns."""
        columns = {column.name: column.zeros(*shape) for column in self.columns}
        return {"observation": self.blank_observations(*shape), **columns}

    def blank_actions(self, *shape: int) -> np.ndarray:
        return np.zeros((*shape, *self.action_shape), np.int64 if self.discrete else np.float32)

    def decode(self, actions: np.ndarray) -> np.ndarray:
        """Convert N of a policy's actions into actions that the env takes, within its bounds."""
        if not self.action_shape:
            return actions + self.start
        shape = (len(actions), *(self.action.shape or ()))
        if self.discrete:
            return (actions.reshape(shape) + self.start).astype(self.action.dtype)
        inside = np.minimum(np.maximum(self._middle + self._reach * actions, self._low), self._high)
        return (inside.round() if self.rounds else inside).astype(self.action.dtype).reshape(shape)

    def scaling(self) -> tuple[np.ndarray, ...]:
        """The offset, scale, lower bound and upper bound that `decode` applies to a continuous action."""
        return self._middle, self._reach, self._low, self._high

    def encode_action(self, action: np.ndarray) -> np.ndarray:
        """Convert one of the env's actions into a policy's. This is the reverse of `decode`."""
        if self.discrete:
            return (action - self.start).reshape(self.action_shape)
        return ((action.ravel() - self._middle) / np.where(self._reach, self._reach, 1.0)).astype(np.float32)

    def holds_actions(self, actions: np.ndarray, clipped: bool) -> bool:
        """Whether a policy could have given these actions. Continuous ones may exceed the bounds, unless `clipped`."""
        if self.discrete:
            return bool(((actions >= 0) & (actions < self.choices)).all())
        return not (clipped and self.bounded) or bool((abs(actions) <= 1 + 1e-5).all())

    def fits(self, other: "Spaces") -> bool:
        """Whether a policy for `other` can act here."""
        ours, theirs = ([(part.path, part.shape) for part in each.layout.parts] for each in (self, other))
        return ours == theirs and space_to_json(self.action) == space_to_json(other.action)

    def __str__(self) -> str:
        return f"observations {self.observation} and actions {self.action}"

    def to_json(self) -> dict[str, Any]:
        """It has `scaling` only where that does not follow from the bounds."""
        data: dict[str, Any] = {"observation": space_to_json(self.observation), "action": space_to_json(self.action)}
        if not self.discrete and not np.array_equal(self.scaling()[:2], self._plain_scaling):
            data["scaling"] = [self._middle.tolist(), self._reach.tolist()]
        if self.columns:
            data["columns"] = [[each.name, each.shape, np.dtype(each.dtype).name] for each in self.columns]
        return data

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Spaces":
        columns = [Column(name, tuple(shape), dtype) for name, shape, dtype in data.get("columns", [])]
        spaces = cls(space_from_json(data["observation"]), space_from_json(data["action"]), columns)
        if "scaling" in data:
            spaces.set_scaling(*data["scaling"])
        return spaces
