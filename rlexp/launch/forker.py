"""A process that imports torch once, and forks each local job from there. The jobs share that time and memory.

Forking is safe because this process never computes: it has started no threads of torch's, no CUDA and no RPC, and it
imports none of the user's code. macOS forbids forking after some of its libraries load, so this is for Linux alone.
"""

import atexit
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from rlexp.system.process import claim_process, import_quickly

IS_SAFE = sys.platform == "linux"
IMPORT_S = 120.0
OF_LEARNERS = ("rlexp.jobs.learner_job", "rlexp.extend", "tensordict", "numpy.ma", "numpy.ctypeslib")


class Forker:
    def __init__(self, cwd: Path, variables: Mapping[str, str]) -> None:
        """Libraries read some `variables`, such as their number of threads, when they are imported."""
        self._process = subprocess.Popen(
            [sys.executable, "-u", "-c", f"import {__name__} as forker; forker.serve()"],
            cwd=cwd,
            env=variables,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def warm_up(self) -> None:
        """Import what learners need too. That pays where there will be several runs."""
        assert self._process.stdin
        with suppress(OSError, ValueError):  # `start` will find that it has ended
            self._process.stdin.write(json.dumps({"imports": OF_LEARNERS}).encode() + b"\n")

    def start(self, folder: Path, log: Path, variables: Mapping[str, str]) -> psutil.Process | None:
        """Run the job that submitit has put in `folder`. None if that failed; a job of its own will show why."""
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        try:
            requests.write(json.dumps({"folder": str(folder), "log": str(log), "env": variables}).encode() + b"\n")
            if select.select([replies], [], [], IMPORT_S)[0]:
                return psutil.Process(int(replies.readline()))
        except (OSError, ValueError, psutil.Error):
            pass  # it has ended, or its pipes are closed
        self.close()
        return None

    def close(self) -> None:
        """Its jobs go on."""
        with self._process:
            self._process.kill()


_early: dict[tuple[Path, str], Forker] = {}


def start_early(is_for_a_study: bool) -> None:
    """Before anything is known of a run, start the forker that most need: for jobs of one thread, in this folder."""
    if IS_SAFE:
        variables = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        _early[Path.cwd(), "1"] = early = Forker(Path.cwd(), variables)
        atexit.register(early.close)
        if is_for_a_study:
            early.warm_up()


def forker_for(cwd: Path, variables: Mapping[str, str]) -> Forker:
    return _early.pop((cwd, variables["OMP_NUM_THREADS"]), None) or Forker(cwd, variables)


def dismiss_early() -> None:
    """The run has turned out to need no job."""
    while _early:
        _early.popitem()[1].close()


def serve() -> None:
    """Fork a job for each line of stdin, until the launcher closes that or dies."""
    from submitit.core.submission import process_job

    replies = os.dup(1)
    os.dup2(2, 1)
    claim_process()
    import_quickly("rlexp.jobs.collector_job", "rlexp.launch.jobs")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that jobs which have ended leave no zombies
    while line := sys.stdin.buffer.readline():
        if modules := (request := json.loads(line)).get("imports"):
            import_quickly(*modules)
        elif not os.fork():
            _become_job(request, replies)
            return process_job(request["folder"])


def _become_job(request: Mapping[str, Any], replies: int) -> None:
    """Make this fork like a process that has just been started."""
    import numpy as np
    import torch

    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with open(os.devnull, "rb") as nothing, open(request["log"], "ab") as log:
        for file, descriptor in ((nothing, 0), (log, 1), (log, 2)):
            os.dup2(file.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(request["env"])
    sys.path[0] = os.getcwd() if sys.path[0] == "" else sys.path[0]
    np.random.seed()  # or envs that use the global generators would be alike in all jobs
    torch.default_generator.seed()
    _skip_inherited_destructors()
    os.write(replies, b"%d\n" % os.getpid())
    os.close(replies)


def _skip_inherited_destructors() -> None:
    """Taking torch's C++ objects apart costs a tenth of a second at each job's end.

    Exit handlers run last first. So Python ends as usual, then whatever the job itself has loaded, and then these two.
    """
    libc = ctypes.CDLL(None)
    libc.on_exit(libc._exit, None)  # it is given the exit status
    libc.on_exit(libc.fcloseall, None)
