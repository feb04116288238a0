"""Gymnasium's envs, stepped in turn."""

import reprlib
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from rlexp.core.errors import BadDataError
from rlexp.core.seeds import derive_seed
from rlexp.core.spaces import Spaces
from rlexp.envs.batched import BatchedEnv

Env = gymnasium.Env[Any, Any]


class GymEnvs(BatchedEnv):
    def __init__(self, envs: Sequence[Env], log_info: Sequence[str] = (), spaces: Spaces | None = None) -> None:
        super().__init__(spaces or Spaces(envs[0].observation_space, envs[0].action_space), len(envs), log_info)
        self._envs = envs

    def reset(self, seed: int) -> None:
        for i, env in enumerate(self._envs):
            # 31 bits, since some simulators keep their seed in a C int.
            reply = env.reset(seed=derive_seed(seed, i) % 2**31)
            if not isinstance(reply, tuple) or len(reply) != 2:
                raise BadDataError(f"reset of {env} must return (observation, info), not {reprlib.repr(reply)}.")
            self.observation[i] = self._encode(reply[0])

    def step(self, actions: np.ndarray) -> None:
        each = actions if self.spaces.action_shape else actions.tolist()
        for i, (env, action) in enumerate(zip(self._envs, each, strict=True)):
            observation, reward, terminated, truncated, info = env.step(action)
            self.reward[i : i + 1] = reward  # a slice also takes the array of one number that some envs return
            self.terminated[i], self.truncated[i] = terminated, truncated
            if terminated or truncated:
                self._note_info(i, info or {}, True)
                self.final_observation[i] = self._encode(observation)
                observation, _ = env.reset()
            elif self._log_info:
                self._note_info(i, info or {}, False)
            self.observation[i] = self._encode(observation)

    def _encode(self, observation: Any) -> np.ndarray:
        try:
            return self.spaces.encode(observation)
        except (ValueError, TypeError, LookupError) as error:
            raise BadDataError(
                f"The env {self._envs[0]} gave an observation that is not of {self.spaces.observation}: {error!r}"
            ) from error

    def close(self) -> None:
        for env in self._envs:
            env.close()
