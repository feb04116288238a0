"""Supervising one run's jobs: replacing those that die, and making sure that none outlives the run."""

import time
from collections.abc import Mapping

from rlexp.launch.backend import Backend, Jobs, worker_indices
from rlexp.launch.point import Point
from rlexp.launch.restarts import CollectorJobs, log_tail, should_restart
from rlexp.launch.slurm.commands import JobState
from rlexp.run.files import read_json
from rlexp.run.result import Result, read_result, unfinished_result, write_result

SAVE_S = 300.0  # for a learner to checkpoint and end
EXIT_S = 30.0  # for collectors to close their envs and end, once they are signalled
RESULT_S = 10.0  # for a result to show through a network file system


class Supervisor:
    def __init__(self, point: Point, backend: Backend) -> None:
        self.point, self.jobs = point, Jobs()
        self._run, self._backend = point.run, backend
        self._collectors = CollectorJobs(point, backend, self.jobs)
        self._stopping_since: float | None = None
        self._ended_at: float | None = None
        self._draws = not backend.restarts_learners and not point.entries  # on SLURM the learner does

    def start(self) -> None:
        self.jobs.learners = self._backend.start_learner(self.point)
        self._collectors.start(worker_indices(self.point.config))
        if self._draws:
            import rlexp.run.curve  # noqa: F401 (now, while there is nothing else to do)

    def stop(self) -> None:
        """Ask the run to checkpoint and end. Later calls of `poll` carry that out."""
        self._stopping_since = self._stopping_since or time.monotonic()

    def poll(self, states: Mapping[str, JobState]) -> Result | None:
        """Check on the jobs once. Returns the run's result when its last job has ended, and None until then."""
        learners = [job for job in self.jobs.learners if job in states]
        if self._run.halt.exists():
            self._see_halt_through(learners)
        elif self._stopping_since:
            self._run.ask_to_halt()
        if self._draws and self._run.result.exists():  # while the jobs are still ending
            from rlexp.run.curve import leave_curve

            self._draws = False
            leave_curve(self._run)
        if learners and not self._has_lost_a_rank(learners):
            if all(states[job].running for job in learners):
                self._collectors.tend(states, read_json(self._run.progress))
            return None
        self._backend.kill(learners)
        if not self._ended_at and not self._backend.restarts_learners and should_restart(self._run):
            self.jobs.learners = self._backend.start_learner(self.point)
            return None
        return self._wind_up([job for job in self.jobs.collectors.values() if job in states])

    def _see_halt_through(self, learners: list[str]) -> None:
        self.stop()
        assert self._stopping_since
        if time.monotonic() - self._stopping_since > SAVE_S:
            self._backend.kill(learners)
        elif not read_json(self._run.halt).get("error"):  # a failing learner is left to end as failed
            self._backend.stop(learners)

    def _has_lost_a_rank(self, learners: list[str]) -> bool:
        """Whether a rank has died. One that ended normally is marked as done, and does not count."""
        gone = [rank for rank, job in enumerate(self.jobs.learners) if job not in learners]
        return not all(self._run.process("learner", rank).get("done") for rank in gone)

    def _wind_up(self, collectors: list[str]) -> Result | None:
        self._ended_at = self._ended_at or time.monotonic()
        waited, result = time.monotonic() - self._ended_at, read_result(self._run)
        if collectors:
            (self._backend.kill if waited > EXIT_S else self._backend.stop)(collectors)
            return None
        if not result and (self._stopping_since or waited > RESULT_S):
            # Only on SLURM: the batch script never reached its end.
            if not (self._run.logs / "learner-batch.log").exists() or self._stopping_since:
                result = unfinished_result(self._run, "interrupted")
            else:
                error = f"The learner's job left the queue with no result. {log_tail(self._run, 'learner', 0)}"
                result = unfinished_result(self._run, "failed", error)
            write_result(result)
        return result
