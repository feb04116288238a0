"""Dict and Tuple spaces as flat lists of their leaves, and the way back."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from gymnasium import spaces as gym

Path = tuple[Any, ...]


def leaves(space: gym.Space[Any], path: Path = ()) -> Iterator[tuple[Path, gym.Space[Any]]]:
    if not isinstance(space, gym.Dict | gym.Tuple):
        yield path, space
        return
    for key, inner in space.items() if isinstance(space, gym.Dict) else enumerate(space):
        yield from leaves(inner, (*path, key))


def pick(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def nest(space: gym.Space[Any], by_path: Mapping[Path, Any], path: Path = ()) -> Any:
    """A value that is nested as `space` is, from a value for each leaf."""
    if isinstance(space, gym.Dict):
        return {key: nest(inner, by_path, (*path, key)) for key, inner in space.items()}
    if isinstance(space, gym.Tuple):
        return tuple(nest(inner, by_path, (*path, i)) for i, inner in enumerate(space))
    return by_path[path]


def without(space: gym.Space[Any], keys: Collection[str]) -> gym.Space[Any]:
    """A Dict without some of its keys, and in the same order. Any other space is returned as it is."""
    if not isinstance(space, gym.Dict) or not any(key in space.spaces for key in keys):
        return space
    return gym.Dict([(key, inner) for key, inner in space.items() if key not in keys])
