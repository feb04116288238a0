"""One batched-env interface, with Gymnasium and the built-in envs behind it."""

import inspect

from rlexp.core.config import EnvConfig, ExternalEnvConfig
from rlexp.core.errors import ConfigError, suggest
from rlexp.core.spaces import Spaces
from rlexp.envs.batched import BatchedEnv
from rlexp.envs.classic import CartPole, Pendulum
from rlexp.envs.external import describe_external
from rlexp.envs.gym import GymEnvs, make_gym_env

_BUILT_IN: dict[str, type[Pendulum | CartPole]] = {"pendulum": Pendulum, "cartpole": CartPole}


def make_envs(config: EnvConfig, count: int) -> BatchedEnv:
    if config.name not in _BUILT_IN:
        return GymEnvs([make_gym_env(config) for _ in range(count)])
    cls = _BUILT_IN[config.name]
    if config.id != cls.id:
        raise ConfigError(f"env={config.name} is always {cls.id}. For another env, say env=gym env.id={config.id}")
    if config.wrappers:
        raise ConfigError(
            f"env={config.name} is batched and takes no wrappers. Say env=gym env.id={cls.id} to wrap it."
        )
    known = {name: p.default for name, p in inspect.signature(cls).parameters.items() if p.kind is p.KEYWORD_ONLY}
    for key, value in config.kwargs.items():
        if key not in known:
            raise ConfigError(f"env={config.name} takes no argument {key}. {suggest(key, known, 'env.kwargs.')}")
        if not isinstance(value, int | float):
            raise ConfigError(f"env.kwargs.{key} cannot be {value!r}. Give it a value like its default, {known[key]}.")
    return cls(count, config.max_episode_steps, **config.kwargs)


def probe_spaces(config: EnvConfig) -> Spaces:
    """Make one env, to learn its spaces and that it can be made."""
    if isinstance(config, ExternalEnvConfig):
        return describe_external(config)[0]
    with make_envs(config, 1) as envs:
        return envs.spaces
