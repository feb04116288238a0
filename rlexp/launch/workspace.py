"""A member works in its own folder, so what it writes is its own. What it reads must still be found."""

import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlexp.core.config import Config
from rlexp.launch.provenance import code_folders
from rlexp.run.directory import RunDirectory

LARGEST_COPY = 16 << 20


def anchor_paths(value: Any) -> Any:
    """Make absolute each text that has a slash and names something here."""
    if isinstance(value, dict):
        return {key: anchor_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [anchor_paths(item) for item in value]
    if isinstance(value, str) and os.sep in value and os.path.exists(value):
        return os.path.join(os.getcwd(), value)
    return value


def enter_workspace(run: RunDirectory, config: Config) -> None:
    if not config.ensemble.members:
        return
    origin = Path(code_folders(run)[0])
    os.chdir(run.path)
    for name in config.ensemble.links:
        _bring(origin / name, run.path / name, link=True)
    # A bare name may be an input, an output or no path at all. A copy does no harm to any of them.
    for name in _texts([config.env.kwargs, config.env.wrappers]):
        if name and os.sep not in name:
            _bring(origin / name, run.path / name, link=False)

    def fetch_before_reading(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | os.PathLike) and not arguments[2] & os.O_CREAT:
            path = Path(os.fsdecode(arguments[0]))
            if not path.is_absolute() and ".." not in path.parts and os.path.isfile(origin / path):
                _bring(origin / path, run.path / path, link=False)

    sys.addaudithook(fetch_before_reading)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _bring(source: Path, target: Path, link: bool) -> None:
    if os.path.lexists(target) or not os.path.exists(source):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}")  # the member's other jobs are doing the same
    if link or not source.is_file() or source.stat().st_size > LARGEST_COPY:
        draft.symlink_to(source)
    else:
        shutil.copy(source, draft)
    draft.replace(target)
