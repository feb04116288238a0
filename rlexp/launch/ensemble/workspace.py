"""Each member works in its own folder, so that their output files do not clash.

Input files are copied or linked in as the env looks for them. Only what Python does can be seen, so the files of a
simulator in another language are named in `env.kwargs` or `ensemble.links`.
"""

import functools
import json
import os
import shutil
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlexp.config.schema import Config
from rlexp.core.errors import BadDataError, distrust
from rlexp.launch.provenance import code_folders
from rlexp.run.directory import RunDirectory

LARGEST_COPY = 16 << 20
WRITING = os.O_WRONLY | os.O_RDWR


def anchor_paths(value: Any) -> Any:
    """Make absolute every string in `value` that has a slash and names an existing path."""
    if isinstance(value, dict):
        return {key: anchor_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [anchor_paths(item) for item in value]
    if isinstance(value, str) and os.sep in value and os.path.exists(value):
        return os.path.join(os.getcwd(), value)
    return value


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
        self._run = run
        self._config = config
        self._origin = Path(code_folders(run)[0])
        self._folder = run.path / (config.ensemble.subfolder or "")
        self._taken = {path.name for path in vars(run).values() if path.parent == self._folder}
        # An env's films and event files may lie beside the run's, and a member is no sweep, population or search.
        of_others = run.videos, run.tensorboard, run.places, run.evolution, run.search, run.best_setting
        self._taken -= {path.name for path in of_others}
        self._brought: set[Path] = set()  # so that a file which the env has deleted stays away
        self._bringing = threading.local()
        self._linked = [os.path.realpath(self._origin / name) for name in config.ensemble.links]
        arguments = [self._origin / name for name in _arguments(config) if name and os.sep in name]
        self._shared = [os.path.realpath(each) for each in arguments if os.path.exists(each)]
        self._made = run.processes / ".made"  # the files that this member has made in shared folders

    def enter(self) -> None:
        self._folder.mkdir(exist_ok=True)
        os.chdir(self._folder)
        for name in self._config.ensemble.links:
            self._bring(Path(name), link=True)
        # A name with no slash may be an input, an output or not a path at all. Copying is safe in each case.
        for name in _arguments(self._config):
            if name and os.sep not in name:
                self._bring(Path(name))
        sys.addaudithook(self._before)
        for name in ("stat", "lstat", "access"):  # which `os.path.exists` and its like call, and no hook hears of
            setattr(os, name, self._looking_first(getattr(os, name)))

    def _looking_first(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def look(path: Any, *arguments: Any, **options: Any) -> Any:
            if options.get("dir_fd") is None:
                self._before("stat", (path,))
            return function(path, *arguments, **options)

        for supporting in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if function in supporting:
                supporting.add(look)
        return look

    def _before(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "stat", "os.listdir", "os.scandir") or getattr(self._bringing, "is_busy", False):
            return
        # Skip os.open, which has no mode: its path may be relative to a descriptor, not the working folder.
        if not isinstance(given := arguments[0] or ".", str | os.PathLike) or (event == "open" and not arguments[1]):
            return
        path = Path(os.fsdecode(given))
        self._bringing.is_busy = True
        try:
            is_inside = not path.is_absolute() and ".." not in path.parts
            if event == "open":
                self._before_opening(path, arguments[2], is_inside)
            elif is_inside:
                self._show(path)
                if event != "stat" and (self._origin / path).is_dir():
                    for each in (self._origin / path).iterdir():
                        self._show(path / each.name)
        finally:
            self._bringing.is_busy = False

    def _show(self, path: Path) -> None:
        """Let the env find here what it would find in the folder where the command was typed."""
        if not path.parts or path.parts[0] in self._taken:
            return
        if os.path.isfile(self._origin / path):
            self._bring(path)
        elif os.path.isdir(self._origin / path) and not os.path.lexists(self._folder / path):
            with suppress(OSError):
                (self._folder / path).mkdir(parents=True)

    def _before_opening(self, path: Path, flags: int, is_inside: bool) -> None:
        if is_inside:
            if flags & os.O_CREAT:
                self._refuse_if_taken(str(path))
            elif os.path.isfile(self._origin / path):
                self._bring(path)
        if not flags & WRITING or any(_is_within(os.path.realpath(path), each) for each in self._linked):
            return
        real = os.path.realpath(path)
        if is_inside and path.is_symlink() and real == os.path.realpath(self._origin / path):
            path.unlink()  # it was too large to copy until now
            if not flags & os.O_TRUNC:
                shutil.copy2(real, path)
        elif not _is_within(real, self._run.path.resolve()) and any(_is_within(real, each) for each in self._shared):
            self._refuse_unless_own(real)

    def _refuse_unless_own(self, file: str) -> None:
        if not os.path.exists(file):
            with self._made.open("a") as record:
                print(json.dumps(file), file=record)
        elif os.path.isfile(file) and not (self._made.exists() and json.dumps(file) in self._made.read_text()):
            distrust(
                self._config.env.strict,
                "shared-file",
                f"The env writes to {file}, which all members share, so one's write would reach the others. Give it "
                "a relative path that does not exist yet, which is each member's own. Or to share it on purpose, name "
                "it in ensemble.links.",
            )

    def _refuse_if_taken(self, name: str) -> None:
        if name in self._taken:
            raise BadDataError(
                f"The env uses {name}, and so does the run in a member's folder. Say ensemble.subfolder=work to "
                "keep them apart."
            )

    def _bring(self, name: Path, link: bool = False) -> None:
        source, target = self._origin / name, self._folder / name
        if name in self._brought or not os.path.exists(source):
            return
        self._brought.add(name)
        self._refuse_if_taken(str(name))
        if os.path.lexists(target):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid.uuid4().hex}")  # the member's other jobs may be copying it too
        if link or not _is_copied(source):
            draft.symlink_to(source)
            if source.is_dir():
                self._shared.append(os.path.realpath(source))
        else:
            shutil.copy2(source, draft)
            with self._run.copies.open("a") as record:
                print(json.dumps([str(target.relative_to(self._run.path)), draft.stat().st_mtime_ns]), file=record)
        draft.replace(target)


def enter_workspace(run: RunDirectory, config: Config) -> None:
    if config.ensemble.members:
        Workspace(run, config).enter()


def _is_within(path: str, folder: str | Path) -> bool:
    return Path(path).is_relative_to(folder)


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
