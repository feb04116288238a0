"""The watchdog: it ends a job whose env hangs, and records what happened in a file that outlives the job.

The file gets a line for each milestone, and then the stack of a process that crashed or whose env stood still.
faulthandler writes that and ends the process, from a thread that needs no GIL. Outside a job all this does nothing,
so a debugger can stop inside an env.
"""

import faulthandler
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

STEPPED, ENDED_EPISODE = "made a step", "ended an episode"
MAKING = 40  # times stall_s, for making envs and for compiling them
REARM_S = 0.2  # arming starts a thread, which is too slow for every step


class _Job:
    def __init__(self, descriptor: int, stall_s: float, compiles: bool) -> None:
        self.descriptor, self.stall_s, self.compiles = descriptor, stall_s, compiles
        self.armed_at = 0.0
        self.milestones: set[str] = set()

    def arm(self, times: int = 1) -> None:
        self.armed_at = time.monotonic()
        faulthandler.dump_traceback_later(times * self.stall_s + REARM_S, file=self.descriptor, exit=True)


_job: _Job | None = None


def env_compiles(config: Mapping[str, Any]) -> bool:
    """Whether the env compiles code at its first reset or step, which takes much longer than later ones."""
    return config.get("env", {}).get("name") in ("jax", "warp")


@contextmanager
def recording(path: Path, stall_s: float, compiles: bool) -> Iterator[None]:
    global _job
    with path.open("wb") as file:
        _job = _Job(file.fileno(), stall_s, compiles)
        faulthandler.enable(file)
        try:
            yield
        finally:
            faulthandler.disable()
            _job = None


@contextmanager
def stepping() -> Iterator[None]:
    """Inside this block, the process is ended if `stepped` is not called for `stall_s` seconds."""
    if _job:
        _job.arm(MAKING if _job.compiles else 1)
    try:
        yield
    finally:
        if _job:
            faulthandler.cancel_dump_traceback_later()


def stepped() -> None:
    if _job:
        reached(STEPPED)
        if time.monotonic() - _job.armed_at > REARM_S:
            _job.arm()


def reached(milestone: str) -> None:
    if _job and milestone not in _job.milestones:
        _job.milestones.add(milestone)
        with suppress(OSError):
            os.write(_job.descriptor, f"{milestone}\n".encode())


class WatchdogReport(NamedTuple):
    stepped: bool
    ended_episode: bool
    hung: bool
    error: str | None


def read_watchdog(path: Path, stall_s: float) -> WatchdogReport:
    """Read the watchdog's file of a process that has ended."""
    text = ""
    with suppress(OSError):
        text = path.read_text(errors="replace")
    hung, crash = "Timeout (" in text, re.search("Fatal Python error: (.*)", text)
    error = None
    if hung or crash:
        # Each thread's frames come innermost first, and the main thread comes last.
        frames = re.findall("^  File .*", text.rpartition("(most recent call first):")[2], re.MULTILINE)
        stall = f"no env step for {stall_s:g} s; for a slow simulator, raise topology.stall_s"
        is_ours = re.compile("/rlexp/(collect|training)/").search
        ours = next((i for i, frame in enumerate(frames) if is_ours(frame)), len(frames))
        error = "\n".join(["Traceback (most recent call last):", *frames[ours::-1], crash[1] if crash else stall])
    return WatchdogReport(STEPPED in text, ENDED_EPISODE in text, hung, error)
