"""Finding and verifying checkpoints, which needs no torch."""

import hashlib
import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rlexp.core.errors import ConfigError

log = logging.getLogger(__name__)

FORMAT = 3
"""The version of the runs, checkpoints and policy files that this rlexp writes. It reads every earlier one too."""

MANIFEST, POLICY = "manifest.json", "policy.safetensors"
STATE = ("state.json", "state.safetensors")


class DamagedError(ConfigError):
    """A stored file is missing, or is not what was written."""


def check_format(found: int, path: Path | str) -> None:
    if found > FORMAT:
        raise ConfigError(f"{path} has format {found}, and this rlexp reads up to format {FORMAT}. Upgrade rlexp.")


def list_checkpoints(root: Path) -> list[Path]:
    """The checkpoint folders under `root`, newest first."""
    folders = [folder for folder in root.glob("*") if folder.name.isdecimal()]
    return sorted(folders, key=lambda folder: int(folder.name), reverse=True)


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version = int(manifest["format"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"The checkpoint {folder} is damaged: its {MANIFEST} cannot be read.") from error
    check_format(version, folder)
    if not isinstance(checksums := manifest.get("sha256"), dict) or not checksums.keys() >= {*STATE, POLICY}:
        raise DamagedError(f"The checkpoint {folder} is damaged: its {MANIFEST} lacks checksums.")
    return manifest


def verified(folder: Path, name: str) -> Path:
    """The path of a checkpoint's file, once it has matched its checksum."""
    expected = read_manifest(folder)["sha256"].get(name)
    try:
        with (folder / name).open("rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() == expected:
                return folder / name
    except OSError:
        pass
    raise DamagedError(f"The checkpoint {folder} is damaged: {name} is missing or does not match its checksum.")


def newest_sound(folders: Iterable[Path], names: Sequence[str] = ()) -> Path | None:
    """The first checkpoint whose files, or those with these `names`, match their checksums. Others get a warning."""
    for folder in folders:
        try:
            for name in names or read_manifest(folder)["sha256"]:
                of_another_rank = name.startswith("replay-") and name != "replay-0.safetensors"
                if not of_another_rank or (folder / name).exists():  # it may be on that rank's own machine
                    verified(folder, name)
            return folder
        except DamagedError as error:
            log.warning("%s Falling back to the checkpoint before it.", error)
    return None


def find_policy(path: str | Path) -> Path:
    """Find the policy file for `path`: a file itself, a checkpoint's, or a run's final or else newest undamaged one."""
    path = Path(path).expanduser()
    for candidate in (path, path / POLICY):
        if candidate.is_file():
            return candidate
    if folder := newest_sound(list_checkpoints(path / "checkpoints"), [POLICY]):
        return folder / POLICY
    raise ConfigError(f"There is no policy at {path}. Name a run's folder, a checkpoint or a .safetensors file.")
