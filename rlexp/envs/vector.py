"""A Gymnasium vector env, in any of its three ways to reset."""

import copy
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TransformObservation

from rlexp.core.spaces import Spaces
from rlexp.envs.batched import BatchedEnv, close_all
from rlexp.envs.diagnostics import PrecisionCheck

log = logging.getLogger(__name__)


class VectorEnvs(BatchedEnv):
    has_time_limit = False  # that rlexp knows of

    def __init__(self, envs: VectorEnv[Any, Any, Any], log_info: Sequence[str] = ()) -> None:
        super().__init__(Spaces(envs.single_observation_space, envs.single_action_space), envs.num_envs, log_info)
        self._envs, self._precision = envs, PrecisionCheck(self.spaces.layout)
        # Prefer the attribute, since Gymnasium keeps the mode in metadata that all envs of one class share.
        declared = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(envs.unwrapped, "autoreset_mode", declared))
        self._resetting = np.zeros(self.count, bool)
        if self._mode == AutoresetMode.NEXT_STEP:
            self.valid = np.ones(self.count, bool)
        # Under SAME_STEP, Gymnasium resets an env before it copies the final observation. One that reuses its buffer
        # has overwritten it by then.
        self._alike = 0
        if self._mode == AutoresetMode.SAME_STEP and isinstance(inner := envs.unwrapped, SyncVectorEnv):
            inner.envs = [TransformObservation(env, copy.deepcopy, None) for env in inner.envs]

    def reset(self, seed: int) -> None:
        self._observe(self._envs.reset(seed=seed % 2**30)[0])
        self._resetting[:] = False

    def step(self, actions: np.ndarray) -> None:
        observations, reward, terminated, truncated, infos = self._envs.step(actions)
        self.reward[:], self.terminated[:], self.truncated[:] = reward, terminated, truncated
        self._observe(observations)
        if self.valid is not None:
            self.valid[:] = ~self._resetting
            for array in (self.reward, self.terminated, self.truncated):
                array[self._resetting] = 0
        done = self.terminated | self.truncated
        self._note_infos(infos, done)
        self.final_observation[done] = self.observation[done]
        if self._mode == AutoresetMode.SAME_STEP:
            for i in np.flatnonzero(done):
                self.final_observation[i] = self.spaces.encode(infos["final_obs"][i])
                self._watch_for_overwriting(np.array_equal(self.final_observation[i], self.observation[i]))
        elif self._mode == AutoresetMode.DISABLED:
            if done.any():
                self._observe(self._envs.reset(options={"reset_mask": done})[0])
        elif done.all():  # so that every step has a transition
            self._observe(self._envs.step(actions)[0])
        else:
            self._resetting = done

    def _watch_for_overwriting(self, alike: bool) -> None:
        self._alike = self._alike + 1 if alike and self._alike >= 0 else -1
        if self._alike == 20:
            log.warning(
                "Each final observation of %s equals the next episode's first. If its envs reuse a buffer, time limits "
                "bootstrap from the wrong state: return copies, or use another autoreset mode.",
                self._envs,
            )

    def _observe(self, observations: Any) -> None:
        self.observation[:] = self.spaces.layout.encode_batch(observations, self.count)
        self._precision.look(observations, row=0)

    def close(self) -> None:
        close_all([self._envs.close])
