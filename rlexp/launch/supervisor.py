"""Supervising one run's jobs: replacing those that die, and making sure that none outlives the run."""

from collections.abc import Mapping

from rlexp.core.errors import ConfigError
from rlexp.launch.backend import Backend, Jobs, worker_indices
from rlexp.launch.point import Point
from rlexp.launch.restarts import CollectorJobs, log_tail, should_restart
from rlexp.launch.slurm.cluster import JobState, SlurmError
from rlexp.run.events import tell
from rlexp.run.files import exists, read_json, write_json
from rlexp.run.result import Result, read_result, unfinished_result, write_unless_present
from rlexp.system import clock

SAVE_S = 300.0  # for a learner to checkpoint and end
EXIT_S = 30.0  # for collectors to close their envs and end, once they are signalled
RESULT_S = 10.0  # for a result to show through a network file system


class Supervisor:
    def __init__(self, point: Point, backend: Backend) -> None:
        self.point = point
        self.jobs = Jobs()
        self._run = point.run
        self._backend = backend
        self._collectors = CollectorJobs(point, backend, self.jobs)
        self._stopping_since: float | None = None
        self._ended_at: float | None = None
        self._draws = not backend.restarts_learners and not point.entries  # on SLURM the learner does

    def start(self) -> None:
        self.jobs.learners = self._backend.start_learner(self.point)
        self.jobs.cluster = self._backend.cluster
        self._collectors.start(worker_indices(self.point.config))
        if self._draws:
            import rlexp.run.curve  # noqa: F401 (now, while there is nothing else to do)

    def stop(self) -> None:
        """Ask the run to checkpoint and end. Later calls of `poll` carry that out."""
        self._stopping_since = self._stopping_since or clock.now()

    def poll(self, states: Mapping[str, JobState]) -> Result | None:
        """Check on the jobs once. Returns the run's result when its last job has ended, and None until then."""
        try:
            if not self._run.is_gone():
                return self._look_after(states)
        except (OSError, ConfigError):
            if not self._run.is_gone():
                raise
        self._backend.stop(self.jobs.all())  # on SLURM, this is what takes waiting jobs out of the queue
        self._backend.kill(self.jobs.all())
        return Result(self._run.path, "failed", error=self._run.gone_message())

    def _look_after(self, states: Mapping[str, JobState]) -> Result | None:
        learners = [job for job in self.jobs.learners if job in states]
        if exists(self._run.halt):
            self._see_halt_through(learners)
        elif self._stopping_since:
            self._run.ask_to_halt()
        if self._draws and self._is_at_its_end():  # while the jobs are still ending
            from rlexp.run.curve import leave_curve

            self._draws = False
            leave_curve(self._run)
        if learners and not self._has_lost_a_rank(learners):
            if all(states[job].running for job in learners):
                self._collectors.tend(states, read_json(self._run.progress))
            return None
        self._backend.kill(learners)
        if not self._ended_at and self._restart_learner():
            return None
        return self._wind_up([job for job in self.jobs.collectors.values() if job in states])

    def _is_at_its_end(self) -> bool:
        return self._run.result.exists() and not self.point.reached()

    def _restart_learner(self) -> bool:
        if self._backend.restarts_learners:  # unless the site forbids requeueing
            if self._stopping_since or not read_json(self._run.deaths).get("was_not_requeued"):
                return False
            write_json(self._run.deaths, read_json(self._run.deaths) | {"was_not_requeued": False})
        elif not should_restart(self._run):
            return False
        try:
            self.jobs.learners = self._backend.start_learner(self.point, again=True)
        except SlurmError as error:
            tell(self._run, f"The learner could not be submitted again: {error}")
            return False
        if self._backend.restarts_learners:
            self._run.result.unlink(missing_ok=True)
            self._backend.record(self._run, self.jobs)
        return True

    def _see_halt_through(self, learners: list[str]) -> None:
        self.stop()
        assert self._stopping_since
        if clock.now() - self._stopping_since > SAVE_S:
            self._backend.kill(learners)
        elif not read_json(self._run.halt).get("error"):  # a failing learner is left to end as failed
            self._backend.stop(learners)

    def _has_lost_a_rank(self, learners: list[str]) -> bool:
        """Whether a rank has died. One that ended normally is marked as done, and does not count."""
        gone = [rank for rank, job in enumerate(self.jobs.learners) if job not in learners]
        return not all(self._run.process("learner", rank).get("done") for rank in gone)

    def _wind_up(self, collectors: list[str]) -> Result | None:
        self._ended_at = self._ended_at or clock.now()
        waited = clock.now() - self._ended_at
        result = read_result(self._run)
        if collectors:
            (self._backend.kill if waited > EXIT_S else self._backend.stop)(collectors)
            return None
        if not result and (self._stopping_since or waited > RESULT_S):
            # Only on SLURM: the batch script never reached its end.
            if not exists(self._run.logs / "learner-batch.log") or self._stopping_since:
                result = unfinished_result(self._run, "interrupted")
            else:
                error = f"The learner's job left the queue with no result. {log_tail(self._run, 'learner', 0)}"
                result = unfinished_result(self._run, "failed", error)
            return write_unless_present(result)
        return result
