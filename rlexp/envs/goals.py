"""A goal env's own rules, for a goal that it was not given."""

from typing import Any

import numpy as np

from rlexp.core.errors import BadDataError, ConfigError


def _method(env: Any, name: str) -> Any:
    """That of the outermost wrapper that has it. A vector env that lacks it is asked for its first env's."""
    while env is not None and not hasattr(env, name):
        env = getattr(env, "env", None) or next(iter(getattr(env, "envs", ())), None)
    return env and getattr(env, name)


class GoalRules:
    """Goals are passed one at a time, since some envs' methods take a batch for one large goal."""

    def __init__(self, env: Any) -> None:
        self._reward, self._terminated = _method(env, "compute_reward"), _method(env, "compute_terminated")
        self.has_terminated, self._needs_a_batch = bool(self._terminated), False
        if not self._reward:
            raise ConfigError(f"algorithm.hindsight needs compute_reward(achieved_goal, desired_goal, info) on {env}.")

    def reward(self, achieved: Any, desired: Any, info: Any) -> float:
        return float(self._call(self._reward, achieved, desired, info))

    def terminated(self, achieved: Any, desired: Any, info: Any) -> bool:
        return self.has_terminated and bool(self._call(self._terminated, achieved, desired, info))

    def _call(self, method: Any, achieved: Any, desired: Any, info: Any) -> Any:
        try:
            arguments = (achieved[None], desired[None], [info]) if self._needs_a_batch else (achieved, desired, info)
            return np.asarray(method(*arguments)).item()
        except Exception as error:
            if self._needs_a_batch:
                raise BadDataError(
                    f"The env's {method.__name__} must give one number for one goal, or for a batch of one: {error!r}"
                ) from error
            self._needs_a_batch = True  # as envs that are made for SB3 do
            return self._call(method, achieved, desired, info)
