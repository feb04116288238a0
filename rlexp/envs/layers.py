"""An env as its wrappers and the bare env inside them."""

from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorWrapper


def layers(env: Any) -> Iterator[Any]:
    """Outermost first. The first env of a vector env in this process stands for all of them."""
    yield env
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield from layers(env.env)
    elif isinstance(env, SyncVectorEnv):
        yield from layers(env.envs[0])
