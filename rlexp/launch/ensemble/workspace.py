"""Each member works in its own folder, so that their output files do not clash. Input files are copied or linked in."""

import json
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlexp.config.schema import Config
from rlexp.core.errors import BadDataError
from rlexp.launch.provenance import code_folders
from rlexp.run.directory import RunDirectory

LARGEST_COPY = 16 << 20


def anchor_paths(value: Any) -> Any:
    """Make absolute every string in `value` that has a slash and names an existing path."""
    if isinstance(value, dict):
        return {key: anchor_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [anchor_paths(item) for item in value]
    if isinstance(value, str) and os.sep in value and os.path.exists(value):
        return os.path.join(os.getcwd(), value)
    return value


def shared_paths(config: Config) -> list[str]:
    """The existing paths in the env's arguments that all members share, because they are not copied."""
    names = _arguments(config)
    return [name for name in names if os.path.exists(name) and (os.sep in name or not _is_copied(Path(name)))]


def forget_copies(run: RunDirectory) -> None:
    """Delete copied input files, so that a new launch copies them again. Keep those that the member has changed."""
    for line in run.copies.read_text().splitlines() if run.copies.exists() else ():
        with suppress(OSError, ValueError):
            name, stamp = json.loads(line)
            if (run.path / name).stat().st_mtime_ns == stamp:
                (run.path / name).unlink()
    run.copies.unlink(missing_ok=True)


class Workspace:
    def __init__(self, run: RunDirectory, config: Config) -> None:
        self._run, self._config, self._origin = run, config, Path(code_folders(run)[0])
        self._folder = run.path / (config.ensemble.subfolder or "")
        self._taken = {path.name for path in vars(run).values() if path.parent == self._folder}
        # An env's films and event files may lie beside the run's, and a member is no sweep or population.
        self._taken -= {path.name for path in (run.videos, run.tensorboard, run.places, run.evolution)}

    def enter(self) -> None:
        self._folder.mkdir(exist_ok=True)
        os.chdir(self._folder)
        for name in self._config.ensemble.links:
            self._bring(Path(name), link=True)
        # A name with no slash may be an input, an output or not a path at all. Copying is safe in each case.
        for name in _arguments(self._config):
            if name and os.sep not in name:
                self._bring(Path(name))
        sys.addaudithook(self._before_opening)

    def _before_opening(self, event: str, arguments: tuple[Any, ...]) -> None:
        # Skip os.open, which has no mode: its path may be relative to a descriptor, not the working folder.
        if event != "open" or not isinstance(arguments[0], str | os.PathLike) or not arguments[1]:
            return
        path = Path(os.fsdecode(arguments[0]))
        if path.is_absolute() or ".." in path.parts:
            return
        if arguments[2] & os.O_CREAT:
            self._refuse_if_taken(str(path))
        elif os.path.isfile(self._origin / path):
            self._bring(path)

    def _refuse_if_taken(self, name: str) -> None:
        if name in self._taken:
            raise BadDataError(
                f"The env uses {name}, and so does the run in a member's folder. Say ensemble.subfolder=work to "
                "keep them apart."
            )

    def _bring(self, name: Path, link: bool = False) -> None:
        source, target = self._origin / name, self._folder / name
        if not os.path.exists(source):
            return
        self._refuse_if_taken(str(name))
        if os.path.lexists(target):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid.uuid4().hex}")  # the member's other jobs may be copying it too
        if link or not _is_copied(source):
            draft.symlink_to(source)
        else:
            shutil.copy2(source, draft)
            with self._run.copies.open("a") as record:
                print(json.dumps([str(target.relative_to(self._run.path)), draft.stat().st_mtime_ns]), file=record)
        draft.replace(target)


def enter_workspace(run: RunDirectory, config: Config) -> None:
    if config.ensemble.members:
        Workspace(run, config).enter()


def _is_copied(source: Path) -> bool:
    return source.is_file() and source.stat().st_size <= LARGEST_COPY


def _arguments(config: Config) -> Iterator[str]:
    return _texts([config.env.kwargs, config.env.wrappers, config.eval.env_kwargs, config.eval.wrappers])


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
