"""Parsing requests into values that are safe to learn from. Anything else is refused, with the reason."""

import json
import re
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rlexp.core.episode import numbers_in
from rlexp.core.errors import RequestRefused

MOST_DEPTH = 32
LARGEST = 1e15  # losses square their inputs, and float32 ends at 3e38
LONGEST_ID, MOST_INFO = 200, 1000

_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_BRACKETS_TO_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
_KINDS = {bool: "true or false", int: "a whole number", str: "text", list: "a list", dict: "an object"}


def parse_body(body: bytes) -> Any:
    if body.count(b"[") + body.count(b"{") > MOST_DEPTH:
        steps = _STRINGS.sub(b"", body).translate(_BRACKETS_TO_STEPS, _NOT_BRACKETS)
        if np.frombuffer(steps, np.int8).cumsum(dtype=np.int32).max(initial=0) > MOST_DEPTH:
            raise RequestRefused(f"The body is nested more than {MOST_DEPTH} deep.", 400, "too_deep")
    try:
        return json.loads(body.decode("utf-8-sig") or "{}")
    except ValueError as error:
        raise RequestRefused(f"The body is not JSON in UTF-8: {error}", 400, "malformed") from None


def read_object(value: Any, what: str, required: Mapping[str, type], optional: Mapping[str, type]) -> dict[str, Any]:
    """An object with known keys of the given types. A misspelt `reward` would otherwise be learned as 0."""
    if not isinstance(value, dict):
        raise RequestRefused(f"{what} must be a JSON object, not {reprlib.repr(value)}.")
    for key, item in value.items():
        if (kind := required.get(key) or optional.get(key)) is None:
            raise RequestRefused(
                f"{what} has no field {reprlib.repr(key)}. Its fields: {', '.join([*required, *optional])}."
            )
        if kind is not object and type(item) is not kind:
            raise RequestRefused(f"{key} must be {_KINDS[kind]}, not {reprlib.repr(item)}.")
        if kind is str and not 0 < len(item) <= LONGEST_ID:
            raise RequestRefused(f"{key} must have 1 to {LONGEST_ID} characters.")
        if kind is int and not 0 <= item < 2**53:
            raise RequestRefused(f"{key} must be from 0 to 2**53, not {reprlib.repr(item)}.")
    for key in required:
        if key not in value:
            raise RequestRefused(f"{what} lacks the field {key}.")
    return value


def read_number(value: Any, what: str) -> float:
    if type(value) is float and abs(value) <= LARGEST:
        return value
    return float(read_array(value, (), what))


def read_info(info: dict[str, Any]) -> dict[str, float]:
    """The numbers in a request's info. Other values are ignored, and are not an error."""
    found = numbers_in(info)
    if len(found) > MOST_INFO or any(len(key) > LONGEST_ID for key in found):
        raise RequestRefused(f"info may hold {MOST_INFO} numbers, under names of up to {LONGEST_ID} characters.")
    return found


def read_array(value: Any, shape: tuple[int, ...], what: str) -> np.ndarray:
    try:
        array = np.asarray(value) if not _holds_text(value) else None
    except (ValueError, TypeError, RuntimeError):
        array = None
    if array is None or array.dtype.kind not in "fiub":
        raise RequestRefused(f"{what} must be numbers of shape {list(shape)}, not {reprlib.repr(value)}.")
    if array.shape != shape:
        if array.size > 1 or array.size != np.prod(shape):  # a lone number may come with or without brackets
            raise RequestRefused(f"{what} has shape {list(array.shape)}, and must have shape {list(shape)}.")
        array = array.reshape(shape)
    if array.size and not float(np.abs(array, dtype=np.float64).max()) <= LARGEST:
        raise RequestRefused(f"{what} holds NaN, infinity or a number beyond {LARGEST:g}.")
    return array


def _holds_text(value: Any) -> bool:
    """Whether a nested list holds a string. NumPy would pad every entry to the longest one, and use up memory."""
    if type(value) is not list:
        return False
    kinds = set(map(type, value))
    return str in kinds or (list in kinds and any(map(_holds_text, value)))


def read_value(space: gym.Space[Any], value: Any, what: str, bounded: bool = False) -> Any:
    """Read a value of `space`. Many simulators overstep a Box of floats, so that is refused only if `bounded`."""
    if isinstance(space, gym.Box) and space.dtype is not None and space.dtype.kind == "f":
        array = read_array(value, space.shape, what)
        if bounded and not space.contains(array.astype(space.dtype)):
            raise RequestRefused(f"{what} is {reprlib.repr(array.tolist())}, which is outside {space}.")
        return array
    if isinstance(space, gym.Dict):
        given = {str(key): item for key, item in value.items()} if isinstance(value, Mapping) else {}  # as in JSON
        if given.keys() != set(map(str, space)):
            raise RequestRefused(
                f"{what} must be an object with the keys {list(space.keys())}, not {reprlib.repr(value)}."
            )
        return {key: read_value(part, given[str(key)], f"{what}[{key!r}]", bounded) for key, part in space.items()}
    if isinstance(space, gym.Tuple):
        if not isinstance(value, list | tuple) or len(value) != len(space):
            raise RequestRefused(f"{what} must be a list of {len(space)} parts, not {reprlib.repr(value)}.")
        return tuple(read_value(part, value[i], f"{what}[{i}]", bounded) for i, part in enumerate(space))
    array = read_array(value, space.shape or (), what)
    whole = array.astype(np.int64).astype(space.dtype)
    if (whole != array).any() or not space.contains(whole):
        raise RequestRefused(f"{what} is {reprlib.repr(array.tolist())}, which is outside {space}.")
    return whole
