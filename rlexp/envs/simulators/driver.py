"""The calls into a simulator's own env, each under the conditions that such envs are written for."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
import torch
from gymnasium import Env
from gymnasium.vector import AutoresetMode, VectorEnv
from torch import Tensor

from rlexp.core.arrays import as_array
from rlexp.envs.batched import close_all
from rlexp.envs.simulators.finding import take_default_device
from rlexp.envs.simulators.inspection import attribute


class Driver:
    def __init__(self, env: Any) -> None:
        self.env = env
        self.can_reset = _has_plain_reset(env)
        self._default_device = take_default_device()
        self._is_inference = False

    @contextmanager
    def _calling(self) -> Iterator[None]:
        """A network in its dynamics must grow no graph. What it made in inference mode can be changed only there."""
        ages = attribute(self.env, "episode_length_buf")
        self._is_inference |= isinstance(ages, Tensor) and ages.is_inference()
        with torch.inference_mode(self._is_inference), torch.no_grad(), self._default_device or nullcontext():
            yield

    def reset_mode(self, count: int, asked: str | None) -> AutoresetMode:
        """Raises ValueError if the env cannot be used. `asked` is the value of `env.autoreset_mode`."""
        env = self.env
        if not hasattr(env, "step") or not (self.can_reset or hasattr(env, "get_observations")):
            raise ValueError(f"It is a {type(env).__name__}, and needs step, and either reset or get_observations")
        if attribute(env, "num_envs") not in (None, count):
            raise ValueError(f"It has {attribute(env, 'num_envs')} envs, and was asked for num_envs={count}")
        declared = attribute(env, "autoreset_mode") or self.metadata.get("autoreset_mode")
        if isinstance(env, VectorEnv) and not (asked or declared):
            raise ValueError(
                "It is a VectorEnv that does not say how it resets. Say env.autoreset_mode=same_step if an episode's "
                "last step resets the env, or next_step if the step after it does"
            )
        mode = AutoresetMode[asked.upper()] if asked else AutoresetMode(declared or AutoresetMode.SAME_STEP)
        if mode == AutoresetMode.DISABLED:
            raise ValueError("Its automatic reset is disabled, and its step must reset each env that ends")
        return mode

    def start(self, seed: int) -> Any:
        """Reset it if it can be. Some give nothing from `reset` that `get_observations` does not give better."""
        reply = None
        if self.can_reset:
            parameters = inspect.signature(self.env.reset).parameters.values()
            takes_seed = any(each.name == "seed" or each.kind is each.VAR_KEYWORD for each in parameters)
            self.can_reset = False
            with self._calling(), suppress(NotImplementedError):
                reply = self.env.reset(**({"seed": seed % 2**31} if takes_seed else {}))
                self.can_reset = True
        has_extras = isinstance(reply, tuple) and isinstance(reply[-1], Mapping) and reply[-1]
        return reply if has_extras else self.observe(otherwise=reply)

    def observe(self, otherwise: Any) -> Any:
        with self._calling():
            return self.env.get_observations() if hasattr(self.env, "get_observations") else otherwise

    def step(self, actions: Tensor) -> Any:
        with self._calling():
            reply = self.env.step(actions.clone())  # it may keep them, or change them in place
        self._is_inference |= any(x.is_inference() for x in reply or () if isinstance(x, Tensor))
        return reply

    @property
    def clock(self) -> tuple[Tensor, Tensor] | None:
        """Each env's count of steps, and the count at which it times out."""
        ages, limit = (attribute(self.env, name) for name in ("episode_length_buf", "max_episode_length"))
        if not isinstance(ages, Tensor) or limit is None:
            return None
        return ages, torch.as_tensor(limit, device=ages.device)

    def set_ages(self, ages: Tensor) -> None:
        with self._calling():
            attribute(self.env, "episode_length_buf").copy_(ages)

    @property
    def metadata(self) -> Mapping[str, Any]:
        """Gymnasium's vector envs write their mode into the dict that every Env without one of its own shares."""
        found = attribute(self.env, "metadata")
        return {} if found is None or found is Env.metadata else found

    def render(self) -> np.ndarray:
        """A picture of the first env."""
        with self._calling():
            picture = self.env.render()
        picture = as_array(picture)
        return picture[0] if picture.ndim == 4 else picture

    def close(self) -> None:
        close_all([self.env.close] if hasattr(self.env, "close") else [])


def _has_plain_reset(env: Any) -> bool:
    """rsl_rl's contract has no `reset`, and some envs have one that needs a list of envs."""
    if not hasattr(env, "reset"):
        return False
    parameters = inspect.signature(env.reset).parameters.values()
    needed = [each for each in parameters if each.default is each.empty and each.name != "seed"]
    return all(each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL) for each in needed)
