"""A Gymnasium vector env, in any of its three ways to reset."""

import copy
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from gymnasium.wrappers import TransformObservation

from rlexp.core.errors import BadDataError
from rlexp.core.masks import MASK, mask_inside
from rlexp.core.spaces import Spaces
from rlexp.envs.batched import BatchedEnv, close_all, row_of
from rlexp.envs.diagnostics import PrecisionCheck
from rlexp.envs.goals import GoalRules
from rlexp.envs.masks import find_mask, hint_at_masks, read_mask

log = logging.getLogger(__name__)


class VectorEnvs(BatchedEnv):
    has_time_limit = False  # that rlexp knows of

    def __init__(self, envs: VectorEnv[Any, Any, Any], log_info: Sequence[str] = (), masked: bool | None = False):
        spaces = Spaces(envs.single_observation_space, envs.single_action_space, masked=bool(masked))
        super().__init__(spaces, envs.num_envs, log_info)
        self._may_hint = masked is None and bool(spaces.choices)
        self._envs, self._precision = envs, PrecisionCheck(self.spaces.layout)
        # Prefer the attribute, since Gymnasium keeps the mode in metadata that all envs of one class share.
        declared = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(envs.unwrapped, "autoreset_mode", declared))
        self._resetting, self._masks_are_in_infos = np.zeros(self.count, bool), False
        if self._mode == AutoresetMode.NEXT_STEP:
            self.valid = np.ones(self.count, bool)
        # Under SAME_STEP, Gymnasium resets an env before it copies the final observation. One that reuses its buffer
        # has overwritten it by then.
        self._alike = 0
        if self._mode == AutoresetMode.SAME_STEP and isinstance(inner := envs.unwrapped, SyncVectorEnv):
            inner.envs = [TransformObservation(env, copy.deepcopy, None) for env in inner.envs]

    def goal_rules(self) -> GoalRules:
        return GoalRules(self._envs)

    def reset(self, seed: int) -> None:
        observations, infos = self._envs.reset(seed=seed % 2**30)
        self._observe(observations, infos)
        if self._may_hint and (mask_inside(observations) is not None or MASK in infos):
            hint_at_masks()
        self._resetting[:] = False

    def step(self, actions: np.ndarray) -> None:
        if self.spaces.nested:
            space = self.spaces.action
            actions = concatenate(space, actions, create_empty_array(space, self.count))  # type: ignore[assignment]
        observations, reward, terminated, truncated, infos = self._envs.step(actions)
        self.reward[:], self.terminated[:], self.truncated[:] = reward, terminated, truncated
        if self.valid is not None:
            self.valid[:] = ~self._resetting
            for array in (self.reward, self.terminated, self.truncated):
                array[self._resetting] = 0
        done = self.terminated | self.truncated
        self._note_infos(infos, done)
        self._observe(observations, infos, None if self._mode == AutoresetMode.SAME_STEP else done)
        for name, values in self.inputs.items():
            self.final_inputs[name][done] = values[done]
        if self._mode == AutoresetMode.SAME_STEP:
            for i in np.flatnonzero(done):
                self.final_observation[i] = self.spaces.encode(infos["final_obs"][i])
                self._read_final_mask(int(i), infos)
                self._watch_for_overwriting(np.array_equal(self.final_observation[i], self.observation[i]))
        elif self._mode == AutoresetMode.DISABLED:
            if done.any():
                self._observe(*self._envs.reset(options={"reset_mask": done}), only=done)
        elif done.all():  # so that every step has a transition
            observations, *_, infos = self._envs.step(actions)
            self._observe(observations, infos)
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

    def _observe(self, observations: Any, infos: Any, final: Any = None, only: Any = None) -> None:
        """`final` marks the envs whose observation ends an episode, and `only` those that `infos` speaks of."""
        self.observation[:] = self.spaces.layout.encode_batch(observations, self.count)
        self._precision.look(observations, row=0)
        if not (reader := self.spaces.masks):
            return
        masks = self._find_masks(observations, infos)
        for i in range(self.count) if only is None else np.flatnonzero(only).tolist():
            self.inputs[MASK][i] = read_mask(reader, masks[i], final is not None and final[i], self._envs)

    def _find_masks(self, observations: Any, infos: Any) -> Sequence[Any]:
        if (inside := mask_inside(observations)) is not None:
            return list(iterate(self._envs.observation_space[MASK], inside))  # type: ignore[index]
        self._masks_are_in_infos |= MASK in infos
        if self._masks_are_in_infos:
            return [
                row_of({key: infos[key] for key in infos.keys() & {MASK, f"_{MASK}"}}, i).get(MASK)
                for i in range(self.count)
            ]
        if self._mode == AutoresetMode.SAME_STEP:
            raise BadDataError(
                f"{self._envs} resets before action_masks() could be asked about an episode's last step. Give the "
                'mask in info["action_mask"], or use another autoreset mode.'
            )
        if (masks := find_mask(self._envs, None, None)) is not None:
            return masks
        try:
            return self._envs.unwrapped.call("action_masks")
        except AttributeError:
            return [None] * self.count

    def _read_final_mask(self, index: int, infos: Any) -> None:
        if reader := self.spaces.masks:
            mask = find_mask(None, infos["final_obs"][index], row_of(infos, index))
            self.final_inputs[MASK][index] = read_mask(reader, mask, True, self._envs)

    def close(self) -> None:
        close_all([self._envs.close])
