"""Watching over one run's jobs: replace those that die, and leave none behind."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from rlexp.core.watchdog import read_watchdog
from rlexp.launch.backend import Backend, Jobs
from rlexp.launch.point import Point
from rlexp.launch.restarts import log_tail, should_restart
from rlexp.launch.slurm.commands import JobState, SlurmError
from rlexp.launch.status import record_jobs
from rlexp.run.events import tell
from rlexp.run.files import read_json
from rlexp.run.result import Result, read_result, unfinished_result, write_result

ENDING = ("finishing", "finished", "interrupted")
SETTLED_S = 300.0  # an error after this long is not one "in a row"
SAVE_S = 300.0  # for a learner to checkpoint and end
EXIT_S = 3.0  # for collectors to end by themselves, and again once they are signalled
RESULT_S = 10.0  # for a result to show through a network file system


class Collectors:
    """Keeps a run's collector jobs going."""

    def __init__(self, point: Point, backend: Backend, jobs: Jobs) -> None:
        self._point, self._run, self._backend, self._jobs = point, point.run, backend, jobs
        self._began: dict[int, tuple[float, int]] = {}  # the time, and the run's frames
        self._deaths: Counter[int] = Counter()

    def start(self, indices: Sequence[int]) -> None:
        frames = read_json(self._run.progress).get("frames", 0)
        self._began |= dict.fromkeys(indices, (time.monotonic(), frames))
        self._jobs.collectors |= self._backend.start_collectors(self._point, indices, self._jobs.learners)
        record_jobs(self._run, self._point.config.launcher.name, self._jobs)

    def tend(self, states: Mapping[str, JobState], progress: Mapping[str, Any]) -> None:
        if progress.get("phase") in ENDING or self._run.result.exists() or self._run.halt.exists():
            return
        for frozen in progress.get("frozen", []):
            job, record = self._jobs.collectors.get(frozen["index"]), self._run.process("collector", frozen["index"])
            if job and job in states and (record.get("job_id"), record.get("pid")) == (job, frozen["pid"]):
                stall_s = self._point.config.topology.stall_s
                self._run.amend(
                    "collector", frozen["index"], error=f"no env step for {stall_s:g} s, which is topology.stall_s"
                )
                self._backend.kill([job])
        for index, job in list(self._jobs.collectors.items()):
            if job not in states:
                self._replace(index, progress.get("frames", 0))

    def _replace(self, index: int, frames: int) -> None:
        config, record = self._point.config, self._run.process("collector", index)
        error = record.get("error") if record.get("job_id") == self._jobs.collectors.pop(index) else None
        vitals = read_watchdog(self._run.watchdog_file("collector", index), config.topology.stall_s)
        self._run.watchdog_file("collector", index).unlink(missing_ok=True)
        error, (began, frames_then) = error or vitals.error, self._began[index]
        if vitals.hung and not (vitals.stepped or frames or self._has_any_stepped()):
            return self._run.ask_to_halt(f"The env of collector {index} never made a step. {error}")
        # An error that comes back before any episode has ended is a bug, however much is collected between.
        if vitals.ended_episode or time.monotonic() - began > SETTLED_S or (not error and frames > frames_then):
            self._deaths[index] = 0
        self._deaths[index] += 1
        if self._deaths[index] <= config.launcher.max_restarts:
            how = f"failed ({error.splitlines()[-1]})" if error else "died"
            tell(self._run, f"Collector {index} {how}, and is being replaced.")
            try:
                return self.start([index])
            except SlurmError as refusal:
                error = str(refusal)
        verdict = (
            f"Collector {index} ended {self._deaths[index]} times in a row (launcher.max_restarts), and is given up. "
            + (error or log_tail(self._run, "collector", index))
        )
        if len(self._jobs.collectors) < min(config.topology.min_collectors, config.topology.collectors):
            self._run.ask_to_halt(verdict)
        else:
            tell(self._run, verdict)

    def _has_any_stepped(self) -> bool:
        return any(
            read_watchdog(self._run.watchdog_file("collector", index), 0).stepped for index in self._jobs.collectors
        )


class Supervisor:
    def __init__(self, point: Point, backend: Backend) -> None:
        self.point, self.jobs = point, Jobs()
        self._run, self._backend = point.run, backend
        self._collectors = Collectors(point, backend, self.jobs)
        self._stopping_since: float | None = None
        self._ended_at: float | None = None

    def start(self) -> None:
        topology = self.point.config.topology
        self.jobs.learners = self._backend.start_learner(self.point)
        self._collectors.start(range(topology.collectors if topology.remote else 0))

    def stop(self) -> None:
        """Have the run checkpoint and end. `poll` sees it through."""
        self._stopping_since = self._stopping_since or time.monotonic()

    def poll(self, states: Mapping[str, JobState]) -> Result | None:
        """The run's result, once its last job has ended."""
        learners = [job for job in self.jobs.learners if job in states]
        if self._run.halt.exists():
            self._see_halt_through(learners)
        elif self._stopping_since:
            self._run.ask_to_halt()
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
        """Ranks also end one by one at the end of a run, and rank 0 then has the result to write."""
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
