"""SLURM's commands, each with a deadline. None needs sacct, which many sites lack."""

import functools
import itertools
import os
import random
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from rlexp.core.errors import RunError

TIMEOUT_S = 60.0
PAUSES_S = (2, 5, 10, 20)  # between tries, while the controller does not answer
_BUSY = re.compile("timed out|Unable to contact|temporarily unavailable|Zero Bytes were", re.IGNORECASE)
_NEEDS_HELP = re.compile(
    "NeverSatisfied|Partition(TimeLimit|NodeLimit|Config)|Max\\w+Per(Job|Node)|Invalid|BadConstraints|held|NotAllowed",
    re.IGNORECASE,
)


class SlurmError(RunError):
    """A command of SLURM's failed. The message is SLURM's own."""


class Batch(NamedTuple):
    """What sbatch is given. The script is stored, so values from the environment are only in the rest."""

    script: str
    options: Sequence[str] = ()
    """On the command line they win over SBATCH_* variables, which would otherwise win over the script in silence."""
    variables: Mapping[str, str] = {}


class JobState(NamedTuple):
    state: str
    where: str = ""
    """The job's nodes, or in brackets the reason why it has none."""

    @property
    def running(self) -> bool:
        return self.state == "RUNNING"

    @property
    def needs_help(self) -> bool:
        """Whether it is pending for a reason that waiting will not change."""
        return self.where.startswith("(") and bool(_NEEDS_HELP.search(self.where))

    def __str__(self) -> str:
        return f"{self.state.lower()} {self.where}".strip()


def call(*command: str, script: str | None = None, variables: Mapping[str, str] | None = None) -> str:
    """Run a command, without the variables of an enclosing job or the user's defaults for squeue and scancel."""
    dropped: tuple[str, ...] = ("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_", "SQUEUE_", "SCANCEL_", "RLEXP_JOB_ID")
    dropped += ("SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_ERROR")  # these would change what a job is
    kept = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
    env = {key: value for key, value in os.environ.items() if key in kept or not key.startswith(dropped)}
    try:
        done = subprocess.run(
            command,
            input=os.fsencode(script or ""),
            capture_output=True,
            env={**env, **(variables or {})},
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


def _patiently(command: Callable[[], str]) -> str:
    """Repeat a command for as long as it fails only because the controller is busy."""
    for pause_s in PAUSES_S:
        try:
            return command()
        except SlurmError as error:
            if not _BUSY.search(str(error)):
                raise
        time.sleep(pause_s)
    return command()


class Cluster:
    """One cluster, by its name or as the default. It caches this user's jobs, so that squeue is called seldom."""

    def __init__(self, name: str | None) -> None:
        self.name = name
        self._which = [f"--clusters={name}"] if name not in (None, os.environ.get("SLURM_CLUSTER_NAME")) else []
        self._jobs: dict[str, JobState] = {}
        self._asked: float | None = None
        self._doubted_since = self._doubted_at = self._ask_at = -1e9
        self._is_held = True

    def _squeue(self, *options: str) -> str:
        return call("squeue", *self._which, f"--user={os.getuid()}", "--all", "--noheader", *options)

    def jobs(self, max_age_s: float) -> dict[str, JobState]:
        if self._asked is None or time.monotonic() - self._asked >= max_age_s:
            text = self._squeue("--array", "--format=%i|%T|%R")
            rows = [line.split("|", 2) for line in text.splitlines() if line.count("|") >= 2]
            self._jobs = {job: JobState(state, where.replace("(None)", "")) for job, state, where in rows}
            self._asked = time.monotonic()
        return self._jobs

    def may_hold(self, job: str, askers: int) -> bool:
        """For jobs that wait for another. All `askers` together ask every 2 s at most, and less as the wait goes on."""
        now = time.monotonic()
        is_new_wait = now - self._doubted_at > TIMEOUT_S
        if is_new_wait:
            self._doubted_since = now
            self._is_held = True
        elif now >= self._ask_at:
            with suppress(SlurmError):
                self._is_held = job in self.jobs(0)
        if is_new_wait or now >= self._ask_at:
            pause_s = max(5, 2 * askers, min(120, (now - self._doubted_since) / 2))
            self._ask_at = now + pause_s * random.SystemRandom().uniform(0.5, 1.5)
        self._doubted_at = time.monotonic()
        return self._is_held

    def _column(self, name: str) -> Iterator[tuple[str, str, str]]:
        """Each job's id, its array's id, and one more of squeue's fields."""
        for line in self._squeue(f"--Format=JobID:20,ArrayJobID:20,{name}:4096").splitlines():
            yield line[:20].strip(), line[20:40].strip(), line[40:].strip()

    def is_preempted(self, job: str) -> bool:
        """Whether the job is in its GraceTime. Before SLURM 24.05, one that ends by itself then is not requeued."""
        with suppress(SlurmError):
            return any(each == job and when[:1].isdigit() for each, _, when in self._column("PreemptTime"))
        return False

    def _sbatch(self, flag: str, batch: Batch) -> str:
        return call("sbatch", flag, *batch.options, *self._which, script=batch.script, variables=batch.variables)

    def rehearse(self, batch: Batch) -> None:
        _patiently(lambda: self._sbatch("--test-only", batch))

    def submit(self, batch: Batch, output: str, is_known: Callable[[str], bool]) -> tuple[str, str | None]:
        """Returns the job's id and cluster. A controller that times out may have queued the job even so: that is
        one with this `output` file which is not yet known."""
        tries = itertools.count()

        def attempt() -> str:
            for _, job, file in self._column("StdOut") if next(tries) else ():
                if output in (file, file.replace(f"-{job}.log", "-%j.log")) and not is_known(job):
                    return job
            return self._sbatch("--parsable", batch).split()[-1]

        job, _, name = _patiently(attempt).partition(";")
        self._asked = None
        return job, (name or self.name) if self.name else None

    def cancel(self, ids: Collection[str], *options: str) -> None:
        if ids:
            call("scancel", *self._which, "--quiet", *options, *ids)

    def requeue(self, job: str) -> None:
        _patiently(lambda: call("scontrol", *self._which, "requeue", job))


@functools.cache
def cluster_named(name: str | None) -> Cluster:
    return Cluster(name)
