"""`provenance.json`: the command, the code and the package versions that a run came from."""

import functools
import os
import platform
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from rlexp.run.directory import RunDirectory
from rlexp.run.files import read_json, write_json
from rlexp.run.manifest import FORMAT

PACKAGES = ("rlexp", "torch", "tensordict", "gymnasium", "numpy", "hydra-core", "submitit", "wandb")


def record_provenance(run: RunDirectory, command: list[str], swept: list[str], place: str) -> None:
    """Record this launch. The first is at the file's top level, and later ones are added under `resumed`."""
    launch = {
        "command": command,
        "time": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "host": socket.gethostname(),
        "cwd": os.getcwd(),
        "python_path": _own_python_path(),
        "versions": _versions(),
        "git": _git(os.getcwd()),
    }
    if first := read_json(run.provenance):
        write_json(run.provenance, {**first, "resumed": [*first.get("resumed", []), launch]})
    else:
        write_json(run.provenance, {**launch, "format": FORMAT, "swept": swept, "place": place})


def code_folders(run: RunDirectory) -> list[str]:
    """The folders that may hold the user's modules. The first is where the command was typed, and where jobs run."""
    first = read_json(run.provenance)
    launches = [first, *first.get("resumed", [])] if first else []
    folders = [folder for launch in launches for folder in (launch["cwd"], *launch["python_path"])]
    return [folder for folder in dict.fromkeys([*folders, os.getcwd()]) if os.path.isdir(folder)]


def _own_python_path() -> list[str]:
    """The folders that a script or PYTHONPATH has added to the import path."""
    folders = [Path(entry).absolute() for entry in sys.path if "site-packages" not in entry]
    return [str(folder) for folder in folders if not any(map(folder.is_relative_to, (sys.prefix, sys.base_prefix)))]


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _git(folder: str) -> dict[str, Any] | None:
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        lines = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=10).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return None
    return {"commit": lines[0].split()[-1].decode(), "dirty": any(not line.startswith(b"#") for line in lines)}
