"""Gymnasium's envs, stepped in turn."""

import pkgutil
import re
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from rlexp.core.config import EnvConfig
from rlexp.core.errors import ConfigError, suggest
from rlexp.core.seeds import derive_seed
from rlexp.core.spaces import Spaces
from rlexp.envs.batched import BatchedEnv

Env = gymnasium.Env[Any, Any]


class GymEnvs(BatchedEnv):
    def __init__(self, envs: Sequence[Env]) -> None:
        super().__init__(Spaces(envs[0].observation_space, envs[0].action_space), len(envs))
        self._envs = envs

    def reset(self, seed: int) -> None:
        for i, env in enumerate(self._envs):
            # 31 bits, since some simulators keep their seed in a C int.
            self.observation[i] = self.spaces.encode(env.reset(seed=derive_seed(seed, i) % 2**31)[0])

    def step(self, actions: np.ndarray) -> None:
        encode = self.spaces.encode
        each = actions.tolist() if self.spaces.discrete else actions
        for i, (env, action) in enumerate(zip(self._envs, each, strict=True)):
            observation, reward, terminated, truncated, _ = env.step(action)
            self.reward[i : i + 1] = reward  # a slice also takes the array of one number that some envs return
            self.terminated[i], self.truncated[i] = terminated, truncated
            if terminated or truncated:
                self.final_observation[i] = encode(observation)
                observation, _ = env.reset()
            self.observation[i] = encode(observation)

    def close(self) -> None:
        for env in self._envs:
            env.close()


def make_gym_env(config: EnvConfig) -> Env:
    limit = {} if config.max_episode_steps is None else {"max_episode_steps": config.max_episode_steps}
    try:
        if factory := _find_factory(config.id):
            env = factory(**config.kwargs)
            env = gymnasium.wrappers.TimeLimit(env, **limit) if limit else env
        else:
            env = gymnasium.make(config.id, **{"disable_env_checker": True, **config.kwargs, **limit})
    except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
        hint = suggest(config.id.rpartition(":")[2], gymnasium.registry)
        if not hint.startswith("Did"):
            hint = "For an env of your own or of another package, name its module: env.id=my_module:MyEnv-v0"
        raise ConfigError(f"Gymnasium has no env {config.id}. {hint}") from error
    except Exception as error:
        raise ConfigError(f"The env {config.id} could not be made. {type(error).__name__}: {error}") from error
    for wrapper in config.wrappers:
        env = _wrap(env, wrapper if isinstance(wrapper, dict) else {"id": wrapper})
    return env


def _find_factory(name: str) -> Any:
    """The class or function at an import path; None for what may be a Gymnasium id."""
    if not (match := re.fullmatch(r"([\w.]+)[:.](\w+)", name)) or name in gymnasium.registry:
        return None
    return getattr(pkgutil.resolve_name(match[1]), match[2], None)


def _wrap(env: Env, wrapper: dict[str, Any]) -> Env:
    if "id" not in wrapper or wrapper.keys() - {"id", "kwargs"}:
        raise ConfigError(f"env.wrappers holds {wrapper}. Write an import path, or {{id: PATH, kwargs: {{...}}}}.")
    try:
        return pkgutil.resolve_name(wrapper["id"])(env, **wrapper.get("kwargs", {}))
    except Exception as error:
        raise ConfigError(f"The wrapper {wrapper['id']} could not be made. {type(error).__name__}: {error}") from error
