"""The launcher's side of `launcher.pack`. To its supervisor, a run's ticket stands for the learner's job."""

import itertools
import math
import time
import uuid
from collections.abc import Collection, Sequence
from contextlib import suppress

from rlexp.launch.backend import Jobs
from rlexp.launch.point import Point
from rlexp.launch.slurm.cluster import Batch, JobState, SlurmError, cluster_named
from rlexp.launch.slurm.pack_job import pack_job
from rlexp.launch.slurm.scripts import pack_batch
from rlexp.launch.slurm.slurm_backend import SlurmBackend
from rlexp.launch.slurm.tickets import Tickets, in_line
from rlexp.launch.status import record_jobs
from rlexp.run.directory import RunDirectory
from rlexp.run.events import tell
from rlexp.system import clock

PREFIX = "pack_"
LEAVE_S = 30.0  # for the jobs to end once there is nothing left to train


class PackBackend(SlurmBackend):
    def __init__(self, points: Sequence[Point]) -> None:
        super().__init__(points)
        launcher = points[0].config.launcher
        self._points = points
        self._home = RunDirectory(points[0].within or points[0].run.path)
        self._tickets = Tickets(self._home.submitit / f"tickets-{uuid.uuid4().hex[:8]}")
        runs = None if points[0].until else len(points)  # a search puts its runs in one by one
        self._size = min(filter(None, [launcher.pack, launcher.max_parallel, runs]))
        self._numbers = itertools.count()
        self._jobs: list[str] = []
        self._unsubmitted: list[tuple[RunDirectory, str]] = []

    def _batch(self) -> Batch:
        return pack_batch(self._points, self._home, self._size)

    def _batches(self, points: Sequence[Point]) -> list[Batch]:
        return [self._batch()]

    def start_learner(self, point: Point, again: bool = False) -> list[str]:
        self._home.submitit.mkdir(0o700, exist_ok=True)
        for folder in (self._home.logs, self._tickets.folder):
            folder.mkdir(0o755, exist_ok=True)
        name = str(next(self._numbers))
        self._record(point.run, name)
        self._tickets.add(name, point.run)
        if not self._jobs:
            self._unsubmitted.append((point.run, name))
        return [PREFIX + name]

    def record(self, run: RunDirectory, jobs: Jobs) -> None:
        """`start_learner` has, before a job could take the run."""

    def _record(self, run: RunDirectory, name: str) -> None:
        record_jobs(run, "slurm", Jobs(cluster=self.cluster, ticket=str(self._tickets.folder / name)))

    def staff(self) -> list[str]:
        """A job that was cancelled or has crashed is not replaced."""
        holders = self._tickets.holders()
        if None not in holders.values():
            return []
        staying = [job for job in self._jobs if not self._tickets.has_left(job)]
        most = self._max_parallel // self._size if self._max_parallel else math.inf
        wanted = int(min(most, math.ceil(len(holders) / self._size)))
        before, cluster = len(self._jobs), self.cluster
        for _ in range(wanted - len(staying)):
            [job] = self._submit(self._home, self._batch(), [(pack_job, str(self._tickets.folder), self._size)])
            self._tickets.add_job(job)
            self._jobs.append(job)
            self._known[job] = JobState("PENDING")
        for run, name in self._unsubmitted if cluster != self.cluster else ():  # SLURM has chosen one of several
            self._record(run, name)
        self._unsubmitted = []
        return self._jobs[before:]

    def states(self) -> dict[str, JobState]:
        queue = super().states()
        holders = self._tickets.holders()  # after SLURM's answer, so that a job which has gone has also written
        with suppress(SlurmError):  # with no job left, its runs end as interrupted
            queue = queue | dict.fromkeys(self.staff(), JobState("PENDING"))
        packs = {job: queue[job] for job in self._jobs if job in queue}
        waiting = next(iter(in_line(packs).values()), None)
        states = {}
        for name, holder in holders.items():
            if state := packs.get(holder) if holder else waiting:
                states[PREFIX + name] = state
            elif run := self._tickets.run_of(name):
                self._tickets.remove(name)
                tell(run, f"Its packed job has left SLURM's queue. The jobs' logs are in {self._home.logs}.")
        return states

    def stop(self, ids: Collection[str]) -> None:
        """A run that is training has been asked to halt, and sees that by itself."""
        with suppress(SlurmError):  # the next poll tries again
            for each in ids:
                self._tickets.withdraw(each.removeprefix(PREFIX), cluster_named(self.cluster).jobs(max_age_s=1))

    def kill(self, ids: Collection[str]) -> None:
        for each in ids:
            self._tickets.remove(each.removeprefix(PREFIX))
        if ids and not self._tickets.holders():
            self._cancel(self._jobs, "--signal=KILL")

    def withdraw(self, ids: Collection[str]) -> None:
        self._cancel(self._jobs)
        self._wait_for_jobs(120)

    def close(self) -> None:
        self._tickets.close()
        if self._jobs and not self._tickets.holders():
            self._cancel(self._jobs, "--state=PENDING")
            self._wait_for_jobs(LEAVE_S)

    def _wait_for_jobs(self, seconds: float) -> None:
        deadline = clock.now() + seconds
        with suppress(SlurmError):
            while self._jobs and cluster_named(self.cluster).jobs(1).keys() & self._jobs and clock.now() < deadline:
                time.sleep(self.poll_s)
