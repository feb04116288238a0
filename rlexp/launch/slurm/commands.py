"""SLURM's commands, each with a deadline. None needs sacct, which many sites lack."""

import os
import shutil
import subprocess
import time
from collections.abc import Collection
from typing import NamedTuple

from rlexp.core.errors import RunError

TIMEOUT_S = 60.0


class SlurmError(RunError):
    """A command of SLURM's failed. The message is SLURM's own."""


class JobState(NamedTuple):
    state: str
    where: str = ""
    """The job's nodes, or in brackets the reason why it has none."""

    @property
    def running(self) -> bool:
        return self.state == "RUNNING"

    def __str__(self) -> str:
        return f"{self.state.lower()} {self.where}".strip()


def call(*command: str, script: str | None = None) -> str:
    """Run a command, without the variables of an enclosing job or the user's defaults for squeue and scancel."""
    dropped = ("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_", "SQUEUE_", "SCANCEL_", "RLEXP_JOB_ID")
    kept = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
    env = {key: value for key, value in os.environ.items() if key in kept or not key.startswith(dropped)}
    try:
        done = subprocess.run(
            command,
            input=os.fsencode(script or ""),
            capture_output=True,
            env=env,
            timeout=TIMEOUT_S,
            start_new_session=True,  # Ctrl-C must not end sbatch between making a job and telling its id
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SlurmError(f"{command[0]} failed: {error}") from error
    if done.returncode:
        raise SlurmError(done.stderr.decode(errors="replace").strip() or f"{command[0]} failed, and said nothing")
    return done.stdout.decode(errors="replace")


def is_available() -> bool:
    """Whether this machine belongs to a cluster, rather than merely having SLURM's programs installed."""
    if not shutil.which("sbatch"):
        return False
    try:
        call("sbatch", "--version")
    except SlurmError as error:
        return "configuration" not in str(error)
    return True


class Queue:
    """A cache of this user's jobs in the queue, so that squeue is called no more often than needed."""

    def __init__(self) -> None:
        self._jobs: dict[str, JobState] = {}
        self._asked: float | None = None

    def jobs(self, max_age_s: float) -> dict[str, JobState]:
        if self._asked is None or time.monotonic() - self._asked >= max_age_s:
            text = call("squeue", f"--user={os.getuid()}", "--all", "--array", "--noheader", "--format=%i|%T|%R")
            rows = [line.split("|", 2) for line in text.splitlines() if line.count("|") >= 2]
            self._jobs = {job: JobState(state, where.replace("(None)", "")) for job, state, where in rows}
            self._asked = time.monotonic()
        return self._jobs

    def forget(self) -> None:
        self._asked = None


QUEUE = Queue()


def cancel(ids: Collection[str], *options: str) -> None:
    if ids:
        call("scancel", "--quiet", *options, *ids)


def requeue(job_id: str) -> None:
    call("scontrol", "requeue", job_id)
