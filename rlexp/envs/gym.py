"""Gymnasium's envs, stepped in turn."""

import reprlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Wrapper

from rlexp.core import watchdog
from rlexp.core.columns import Column
from rlexp.core.errors import BadDataError
from rlexp.core.masks import MASK
from rlexp.core.seeds import derive_seed
from rlexp.core.spaces import Spaces
from rlexp.envs.attributes import set_attributes
from rlexp.envs.batched import BatchedEnv, close_all
from rlexp.envs.diagnostics import PrecisionCheck
from rlexp.envs.goals import GoalRules
from rlexp.envs.masks import find_mask, hint_at_masks, read_mask

Env = gymnasium.Env[Any, Any]
OLD = "For an env with the old Gym API, say env.old_api=true."


def declared_columns(env: Any) -> Sequence[Column]:
    """The `declared_columns` of an env or of its outermost wrapper that has any. Their values come in `info`."""
    return getattr(env, "declared_columns", None) or (declared_columns(env.env) if isinstance(env, Wrapper) else ())


def _has_time_limit(env: Any) -> bool:
    return isinstance(env, Wrapper) and (isinstance(env, gymnasium.wrappers.TimeLimit) or _has_time_limit(env.env))


class GymEnvs(BatchedEnv):
    steps_each_env = True

    def __init__(
        self,
        envs: Sequence[Env],
        log_info: Sequence[str] = (),
        masked: bool | None = False,
        spaces: Spaces | None = None,
    ) -> None:
        """`masked` is the value of `env.action_mask`."""
        first = envs[0]
        spaces = spaces or Spaces(first.observation_space, first.action_space, declared_columns(first), bool(masked))
        self._may_hint = masked is None and bool(spaces.choices)
        super().__init__(spaces, len(envs), log_info)
        self.has_time_limit = _has_time_limit(envs[0])
        self._attributes: Mapping[str, Any] = {}
        self._envs, self._precision = envs, PrecisionCheck(spaces.layout)
        # A vector of floats, with no mask or column beside it, is its own row.
        self._is_plain, self._row_shape = spaces.layout.is_plain and not spaces.columns, (spaces.layout.size,)

    def set_attributes(self, values: Mapping[str, Any]) -> None:
        self._attributes = values

    def goal_rules(self) -> GoalRules:
        return GoalRules(self._envs[0])

    def reset(self, seed: int) -> None:
        for i, env in enumerate(self._envs):
            watchdog.begin(watchdog.FIRST_RESET)
            set_attributes(env, self._attributes)
            # 31 bits, since some simulators keep their seed in a C int.
            reply = env.reset(seed=derive_seed(seed, i) % 2**31)
            if not isinstance(reply, tuple) or len(reply) != 2:
                raise BadDataError(f"reset of {env} must return (observation, info), not {reprlib.repr(reply)}. {OLD}")
            self._write(self.inputs, i, *reply)
        if self._may_hint:
            self._may_hint = False
            with suppress(Exception):  # it is only a hint, and the run has not asked for the env's method
                if find_mask(env, *reply) is not None:
                    hint_at_masks()

    def step(self, actions: np.ndarray) -> None:
        each = actions if self.spaces.action_shape else actions.tolist()
        for i, env in enumerate(self._envs):
            reply = env.step(each[i])
            if len(reply) != 5:
                raise BadDataError(f"step of {env} must return 5 values, not {len(reply)}. {OLD}")
            observation, reward, terminated, truncated, info = reply
            # A slice also takes the array of one number that some envs return.
            self.reward[i if isinstance(reward, float) else slice(i, i + 1)] = reward
            self.terminated[i], self.truncated[i], self.step_infos[i] = terminated, truncated, info
            if terminated or truncated:
                self._note_info(i, info or {}, True)
                self._write(self.final_inputs, i, observation, info)
                watchdog.begin(watchdog.RESET)
                set_attributes(env, self._attributes)
                observation, info = env.reset()
            elif self._log_info:
                self._note_info(i, info or {}, False)
            if self._is_plain and type(observation) is np.ndarray and observation.shape == self._row_shape:
                self.observation[i] = observation
            else:
                self._write(self.inputs, i, observation, info)
            watchdog.begin(watchdog.STEP, 1)
        self._precision.look(observation)

    def _write(self, inputs: dict[str, np.ndarray], i: int, observation: Any, info: Any) -> None:
        try:
            inputs["observation"][i] = self.spaces.encode(observation)
        except (ValueError, TypeError, LookupError) as error:
            raise BadDataError(
                f"The env {self._envs[0]} gave an observation that is not of {self.spaces.observation}: {error!r}"
            ) from error
        if reader := self.spaces.masks:
            mask = find_mask(self._envs[i], observation, info)
            inputs[MASK][i] = read_mask(reader, mask, inputs is self.final_inputs, self._envs[i])
        for column in self.spaces.own_columns:
            if column.name not in info or np.shape(info[column.name]) != tuple(column.shape):
                raise BadDataError(f"The env {self._envs[0]} declares {column}, so each info must hold such a value.")
            inputs[column.name][i] = info[column.name]

    def close(self) -> None:
        close_all(env.close for env in self._envs)
        self._envs = []
