"""Running a command to its end while looking at it from outside."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from rlexp.run.directory import RunDirectory

DEADLINE_S, LOOK_S = 900, 0.25
HERE = Path(__file__).parent
QUIET = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "PYTHONPATH": f"{HERE}:{HERE.parent}"}


@dataclass
class Watched:
    began: float
    seconds: float
    megabytes: float
    """The peak memory of all its processes together. A page that several of them share counts once."""
    output: str


def watch(command: list[str], variables: dict[str, str], look: Callable[[], object] = bool) -> Watched:
    """`look` is called a few times a second."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryDirectory() as folder:
        began, peak, looks = time.time(), 0, 0
        process = psutil.Popen(command, env=os.environ | QUIET | variables, cwd=folder, stdout=out, stderr=out)
        family = [process]
        try:
            while process.poll() is None and time.time() - began < DEADLINE_S:
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    if (looks := looks + 1) % 4 == 0 and len(family) < 20:  # reading it takes a while
                        peak = max(peak, sum(each.memory_full_info().pss for each in family))
                    look()
                with suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=LOOK_S)
            seconds = time.time() - began
        finally:
            for each in family:
                with suppress(psutil.Error):
                    each.kill()
        out.seek(0)
        if process.returncode != 0:
            sys.exit(f"{' '.join(command)} failed:\n{out.read()[-3000:]}")
        return Watched(began, seconds, peak / 2**20, out.read())


@contextmanager
def scratch_run() -> Iterator[RunDirectory]:
    with tempfile.TemporaryDirectory() as folder:
        yield RunDirectory(folder)


def train(run: RunDirectory, arguments: list[str], look: Callable[[], object] = bool) -> Watched:
    return watch([sys.executable, "-m", "rlexp", "logger=none", *arguments, f"run_dir={run.path}"], {}, look)
