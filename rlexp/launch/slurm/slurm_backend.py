"""The SLURM backend. submitit pickles the function that each job calls."""

import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import submitit
from submitit.slurm.slurm import SlurmJob

from rlexp.config.schema import LauncherConfig
from rlexp.core.errors import ConfigError, RunError
from rlexp.launch import jobs
from rlexp.launch.backend import EVALUATOR, Backend, Jobs, worker_indices
from rlexp.launch.point import Point
from rlexp.launch.slurm.cluster import Batch, JobState, SlurmError, cluster_named
from rlexp.launch.slurm.scripts import batch_for
from rlexp.launch.status import record_jobs
from rlexp.run.directory import RunDirectory
from rlexp.run.files import replacing
from rlexp.system import clock

SILENCE_S = 1800.0  # how long squeue may keep failing


def _arrays(indices: Sequence[int]) -> list[list[int]]:
    """The collectors are one array, and the evaluator is a job of its own."""
    groups = [each for each in indices if each != EVALUATOR], [each for each in indices if each == EVALUATOR]
    return [group for group in groups if group]


def _choose_cluster(launchers: Sequence[LauncherConfig]) -> str | None:
    roles = [role for launcher in launchers for role in (launcher.learner, launcher.collector)]
    named = {str(name) for role in roles if (name := role.additional_parameters.get("clusters"))}
    if len(named) > 1:
        raise ConfigError(
            f"Jobs cannot wait for each other across clusters ({' and '.join(sorted(named))}). Give "
            "additional_parameters.clusters one value."
        )
    return next(iter(named), None) or os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS") or None


class SlurmBackend(Backend):
    """Submits every run at once. Dependencies stop waiting learners from taking the nodes that collectors need.

    With `max_parallel`, a learner waits for the end of the one that many before it. Without, it waits until all the
    collectors of the run before it have started, which fills as much of the cluster as there is.
    """

    poll_s = 0.25
    restarts_learners = True

    def __init__(self, points: Sequence[Point]) -> None:
        self._max_parallel = points[0].config.launcher.max_parallel
        self.cluster = _choose_cluster([point.config.launcher for point in points])
        self._learners: list[str] = []
        self._last_collectors: list[str] = []
        self._known: dict[str, JobState] = {}
        self._changed = self._answered = clock.now()
        self._signalled: set[tuple[str, tuple[str, ...]]] = set()

    def _batches(self, points: Sequence[Point]) -> list[Batch]:
        return [
            batch_for(point, indices) for point in points for indices in [[], *_arrays(worker_indices(point.config))]
        ]

    def scripts(self, points: Sequence[Point]) -> list[str]:
        return [batch.script for batch in self._batches(points)]

    def rehearse(self, points: list[Point]) -> None:
        """Ask SLURM about each kind of job without queueing any."""
        kinds = {
            repr((point.config.launcher, point.config.topology, point.config.has_evaluator_job)): point
            for point in points
        }
        for batch in self._batches(list(kinds.values())):
            cluster_named(self.cluster).rehearse(batch)

    def record(self, run: RunDirectory, jobs: Jobs) -> None:
        record_jobs(run, "slurm", jobs)

    def staff(self) -> list[str]:
        """Submit the jobs that runs share, and return the new ones. Here each run has its own."""
        return []

    def close(self) -> None:
        """The jobs go on."""

    def _submit(self, run: RunDirectory, batch: Batch, calls: Sequence[tuple[Any, ...]]) -> list[str]:
        """One job, or an array, for `calls` of (function, *arguments).

        This is submitit's executor with our way of calling sbatch: its own has no deadline, passes on the variables of
        a job that we are inside, and buries a refusal in a traceback.
        """
        output = next((each.partition("=")[2] for each in batch.options if each.startswith("--output=")), "")
        # Of several clusters, the one that takes the first job gets them all.
        job_id, self.cluster = cluster_named(self.cluster).submit(
            batch, output, is_known=lambda job: (run.submitit / f"{job}.sh").exists()
        )
        (run.submitit / f"{job_id}.sh").write_bytes(os.fsencode(batch.script))
        ids = [f"{job_id}_{i}" for i in range(len(calls))] if len(calls) > 1 else [job_id]
        for each, call in zip(ids, calls, strict=True):
            with replacing(SlurmJob(run.submitit, each).paths.submitted_pickle, durable=False) as draft:
                submitit.core.utils.DelayedSubmission(*call).dump(draft)
        return ids

    def start_learner(self, point: Point, again: bool = False) -> list[str]:
        condition = ""
        # SLURM soon forgets a job that has ended, and then refuses a dependency on it.
        self._learners = [job for job in self._learners if job in self._known]
        arrays = dict.fromkeys(job.partition("_")[0] for job in self._last_collectors if job in self._known)
        if self._max_parallel and len(self._learners) >= self._max_parallel:
            condition = f"afterany:{self._learners[-self._max_parallel]}"
        elif not self._max_parallel and arrays:
            condition = f"after:{':'.join(arrays)}"
        batch = batch_for(point, dependency="" if again else condition)
        self._learners += self._submit(point.run, batch, [(jobs.entries(point)[0], str(point.run.path))])
        self._known[self._learners[-1]] = JobState("PENDING")
        return self._learners[-1:]

    def start_collectors(self, point: Point, indices: Sequence[int], learners: list[str]) -> dict[int, str]:
        started: dict[int, str] = {}
        for array in _arrays(indices):
            batch = batch_for(point, array, f"after:{learners[0]}")
            ids = self._submit(
                point.run, batch, [(jobs.entries(point)[1], str(point.run.path), index) for index in array]
            )
            started |= zip(array, ids, strict=True)
            self._last_collectors = list(started.values())
        self._known |= dict.fromkeys(started.values(), JobState("PENDING"))
        return started

    def states(self) -> dict[str, JobState]:
        """Poll squeue: every second while jobs change state, slowing to twice a minute while they do not."""
        now = clock.now()
        try:
            jobs = cluster_named(self.cluster).jobs(max_age_s=min(30.0, max(1.0, (now - self._changed) / 10)))
        except SlurmError as error:
            if now - self._answered > SILENCE_S:
                raise RunError(
                    f"squeue has failed for {SILENCE_S:g} s: {error}. The jobs are left as they are."
                ) from error
            time.sleep(2)
            return dict(self._known)
        if jobs != self._known:
            self._changed = now
        self._known = dict(jobs)
        self._answered = now
        return jobs

    def stop(self, ids: Collection[str]) -> None:
        self._cancel(ids)

    def kill(self, ids: Collection[str]) -> None:
        self._cancel(ids, "--signal=KILL")

    def _cancel(self, ids: Collection[str], *options: str) -> None:
        fresh = [job for job in ids if (job, options) not in self._signalled]
        with suppress(SlurmError):  # the next poll tries again
            cluster_named(self.cluster).cancel(fresh, *options)
            self._signalled.update((job, options) for job in fresh)
        if fresh:
            self._changed = clock.now()

    def withdraw(self, ids: Collection[str]) -> None:
        """Cancel jobs and wait until they are gone. The last goes first, so that no dependent job is released."""
        self.stop(list(ids)[::-1])
        deadline = clock.now() + 120
        while ids and self.states().keys() & ids and clock.now() < deadline:
            time.sleep(self.poll_s)
