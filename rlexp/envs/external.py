"""Describing an outside simulator. rlexp never steps it, and knows only its spaces and its time limit."""

from typing import Any

import gymnasium

from rlexp.config.env_schema import ExternalEnvConfig
from rlexp.core.errors import ConfigError
from rlexp.core.space_json import space_from_json
from rlexp.core.spaces import Spaces, holds_mask
from rlexp.envs.factory import make_single_env
from rlexp.envs.gym import declared_columns


def describe_external(config: ExternalEnvConfig) -> tuple[Spaces, int | None]:
    """The spaces and the time limit: as written in the config, or else borrowed from the env `env.id`."""
    spaces: dict[str, gymnasium.Space[Any]] = {}
    limit = config.max_episode_steps
    if config.id != ExternalEnvConfig.id:
        with make_single_env(config) as env:
            if declared_columns(env):
                raise ConfigError(
                    f"{config.id} declares columns, which simulators cannot send. Say env=gym to step it."
                )
            spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
            limit = env.spec.max_episode_steps if env.spec else limit
    elif config.kwargs or config.wrappers:
        raise ConfigError("env.kwargs and env.wrappers are for an env.id to borrow spaces from. Leave them out.")
    for key in ("observation_space", "action_space"):
        if written := getattr(config, key):
            try:
                spaces[key] = space_from_json(written)
            except (ValueError, OverflowError) as error:
                raise ConfigError(f"env.{key} is not a space. {error}") from error
        elif key not in spaces:
            raise ConfigError(
                f"env=external needs env.{key}. Borrow both spaces, as in env.id=CartPole-v1, or write them out: "
                "'env.observation_space={type:Box,shape:[4]}' 'env.action_space={type:Discrete,n:2}'"
            )
    own = spaces["observation_space"], spaces["action_space"]
    described = Spaces(*own, masked=holds_mask(*own) if config.action_mask == "auto" else bool(config.action_mask))
    described.fit_actions(config.action_scale)
    return described, limit
