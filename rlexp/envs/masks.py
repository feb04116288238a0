"""Finding an env's action mask, in any of the three places where envs keep one."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlexp.core.errors import BadDataError
from rlexp.core.masks import MASK, MaskReader, mask_inside

log = logging.getLogger(__name__)

PLACES = 'env.action_mask reads observation["action_mask"], info["action_mask"] or env.action_masks().'


def find_mask(env: Any, observation: Any, info: Any) -> Any:
    """The mask as the env gives it, or None."""
    if (mask := mask_inside(observation)) is not None:
        return mask
    if isinstance(info, Mapping) and info.get(MASK) is not None:
        return info[MASK]
    while env is not None and not hasattr(env, "action_masks"):
        env = getattr(env, "env", None)  # wrappers hide the methods of what they wrap
    return None if env is None else env.action_masks()


def read_mask(reader: MaskReader, given: Any, is_final: bool, env: Any) -> np.ndarray:
    try:
        return reader.read(given, is_final)
    except ValueError as error:
        raise BadDataError(f"The env {env} gave {error}. {PLACES if given is None else ''}".strip()) from None


def hint_at_masks() -> None:
    log.warning(
        "The env gives an action mask, which is not used. Say env.action_mask=true to take only legal actions, or "
        "env.action_mask=false to go on without this line.",
        extra={"once": "mask"},
    )
