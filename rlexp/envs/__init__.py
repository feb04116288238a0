"""One batched-env interface, with Gymnasium, Atari, JAX, Warp and the built-in envs behind it."""

import inspect
import os

from gymnasium.vector import VectorEnv

from rlexp.config.schema import AtariConfig, EnvConfig, ExternalEnvConfig
from rlexp.core.errors import ConfigError, suggest
from rlexp.core.importing import require
from rlexp.core.process import JAX_PREALLOCATE
from rlexp.core.spaces import Spaces
from rlexp.envs.atari import AtariEnvs
from rlexp.envs.batched import BatchedEnv
from rlexp.envs.classic import CartPole, Pendulum
from rlexp.envs.external import describe_external
from rlexp.envs.factory import make_env, make_single_env
from rlexp.envs.gym import GymEnvs
from rlexp.envs.vector import VectorEnvs

_BUILT_IN: dict[str, type[Pendulum | CartPole]] = {"pendulum": Pendulum, "cartpole": CartPole}


def make_envs(config: EnvConfig, count: int) -> BatchedEnv:
    if isinstance(config, AtariConfig):
        return AtariEnvs(config, count)
    if config.name == "gym":
        if isinstance(first := make_env(config, count), VectorEnv):
            return VectorEnvs(first, config.log_info)
        return GymEnvs([first, *(make_single_env(config) for _ in range(count - 1))], config.log_info)
    if config.wrappers:
        raise ConfigError(
            f"env={config.name} is batched and takes no wrappers. Say env=gym env.id={config.id} to wrap it."
        )
    if config.name == "jax":
        os.environ.setdefault(JAX_PREALLOCATE, "false")  # a GPU is shared with torch and other jobs
        require("jax", "env=jax", "jax")
        from rlexp.envs.jax_envs import JaxEnvs

        return JaxEnvs(config, count)
    if config.name == "warp":
        require("warp", "env=warp", "warp")
        from rlexp.envs.warp_envs import WarpEnvs

        return WarpEnvs(config, count)
    return _make_built_in(config, count)


def _make_built_in(config: EnvConfig, count: int) -> BatchedEnv:
    cls = _BUILT_IN[config.name]
    if config.id != cls.id:
        raise ConfigError(f"env={config.name} is always {cls.id}. For another env, say env=gym env.id={config.id}")
    known = {name: p.default for name, p in inspect.signature(cls).parameters.items() if p.kind is p.KEYWORD_ONLY}
    for key, value in config.kwargs.items():
        if key not in known:
            raise ConfigError(f"env={config.name} takes no argument {key}. {suggest(key, known, 'env.kwargs.')}")
        if not isinstance(value, int | float):
            raise ConfigError(f"env.kwargs.{key} cannot be {value!r}. Give it a value like its default, {known[key]}.")
    return cls(count, config.max_episode_steps, **config.kwargs)


def probe_spaces(config: EnvConfig) -> Spaces:
    """Make one env, to find out its spaces and to check that it can be made."""
    if isinstance(config, ExternalEnvConfig):
        return describe_external(config)[0]
    with make_envs(config, 1) as envs:
        return envs.spaces
