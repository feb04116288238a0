"""A run keeps the spaces that it began with. They are read from a policy's header, which needs no torch."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from rlexp.config.schema import Config


def spaces_in(policy: Path) -> dict[str, Any] | None:
    try:
        with safe_open(policy, "numpy") as file:
            return json.loads(file.metadata()["rlexp"])["spaces"]
    except (OSError, SafetensorError, KeyError, TypeError, ValueError):
        return None  # whatever loads the file says that it is damaged


def has_masks(spaces: dict[str, Any]) -> bool:
    return "masked" in spaces or any("masked" in own for _, _, own in spaces.get("teams", ()))


def keep_stored_spaces(config: Config, spaces: dict[str, Any] | None) -> None:
    """Settle what the config leaves to be found out, as it was for these spaces."""
    if not spaces:
        return
    if config.env.action_mask == "auto" and not ("teams" in spaces and has_masks(spaces)):
        config.env.action_mask = has_masks(spaces)
