"""Deciding whether a job that has died is started again. `system/retrying.py` has the rule."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from rlexp.algorithms.config import OwnLoop
from rlexp.launch.backend import EVALUATOR, Backend, Jobs, job_name, role_of
from rlexp.launch.point import Point
from rlexp.launch.slurm.cluster import JobState, SlurmError
from rlexp.run.directory import RunDirectory
from rlexp.run.events import tell
from rlexp.run.files import exists, read_json, write_json
from rlexp.run.manifest import list_checkpoints
from rlexp.run.result import read_result, unfinished_result, write_result
from rlexp.system.phase import Phase
from rlexp.system.retrying import SETTLED_S, FailureStreak
from rlexp.system.watchdog import WatchdogReport, read_watchdog

ENDED = (Phase.FINISHED, Phase.INTERRUPTED)


def should_restart(run: RunDirectory, preempted: bool = False) -> bool:
    """Whether to start the learner again, now that its job has ended. If not, the run has a result afterwards."""
    config = run.read_config()
    result = read_result(run)
    timed_out = run.process("learner", 0).get("timed_out")
    if result and not (result.status == "interrupted" and (timed_out or preempted) and not exists(run.halt)):
        return False
    if halt := read_json(run.halt):
        write_result(unfinished_result(run, "failed" if halt["error"] else "interrupted", halt["error"]))
        return False
    if preempted:
        tell(run, "The learner was preempted, and waits in the queue again.")
    elif error := _reason_to_give_up(run, config, timed_out):
        write_result(unfinished_result(run, "failed", error))
        return False
    run.result.unlink(missing_ok=True)
    run.forget("learner")
    run.set_phase(Phase.RESTARTING)
    return True


def _reason_to_give_up(run: RunDirectory, config: dict[str, Any], timed_out: Any) -> str | None:
    ranks = range(config["topology"]["learners"])
    for rank in ranks:
        if error := run.process("learner", rank).get("error"):
            return f"Learner {rank} failed: {error}"
    if config["algorithm"]["name"] == OwnLoop.name:  # it has no checkpoint, and may not be safe to repeat
        return f"Its job died. {log_tail(run, 'learner', 0)}"
    saved = next((folder.name for folder in list_checkpoints(run.checkpoints)), None)
    earlier = read_json(run.deaths)
    deaths = FailureStreak(config["launcher"]["max_restarts"], earlier.get("count", 0))
    made_progress = saved != earlier.get("checkpoint")
    if timed_out and made_progress:  # reaching a time limit is not a failure
        may_restart = True
        deaths.count = 0
    else:
        may_restart = deaths.allows_restart(made_progress)
    write_json(run.deaths, {"checkpoint": saved, "count": deaths.count})
    reports = [read_watchdog(run.watchdog_file("learner", rank)) for rank in ranks]
    for rank in ranks:
        _keep_crash(run, "learner", rank)
    trace = next((report.error for report in reports if report.error), None)
    if _hung_at_first_step(reports, saved or read_json(run.progress).get("frames")):
        return f"The env never made a step. {trace}"
    what = "reached its time limit" if timed_out else "died"
    if not may_restart:
        cause = "Raise launcher.learner.timeout_min." if timed_out else f"Out of memory? {log_tail(run, 'learner', 0)}"
        how_often = f"{deaths.count} times with no new checkpoint (launcher.max_restarts)"
        return f"The learner {what} {how_often}. {trace or cause}"
    what += f" ({trace.splitlines()[-1]})" if trace else ""
    tell(run, f"The learner {what}, and starts again from {'its checkpoint' if saved else 'the beginning'}.")
    return None


def _keep_crash(run: RunDirectory, role: str, index: int) -> None:
    """Copy the stacks of a job that has crashed into its log, since its replacement overwrites them."""
    with suppress(OSError):
        _, crash, stacks = run.watchdog_file(role, index).read_bytes().partition(b"Fatal Python error")
        if crash:
            with run.log(role, index).open("ab") as file:
                file.write(crash + stacks)


def _hung_at_first_step(reports: Sequence[WatchdogReport], frames: Any) -> bool:
    """Whether an env hung before any env of the run had made a step. A restart would only hang again."""
    return any(report.hung for report in reports) and not (frames or any(report.stepped for report in reports))


def log_tail(run: RunDirectory, role: str, index: int) -> str:
    for path in (run.log(role, index), run.logs / f"{role}-batch.log"):
        with suppress(OSError), path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 2000))
            if lines := file.read().decode(errors="replace").splitlines()[-8:]:
                return "\n".join([f"{path} ends:", *lines])
    return "It wrote no log."


class CollectorJobs:
    """Keeps a run's collector jobs going, and its evaluator job."""

    def __init__(self, point: Point, backend: Backend, jobs: Jobs) -> None:
        self._point = point
        self._run = point.run
        self._backend = backend
        self._jobs = jobs
        self._began: dict[int, tuple[float, int]] = {}  # the time, and the run's frames
        self._deaths: dict[int, FailureStreak] = defaultdict(lambda: FailureStreak(point.config.launcher.max_restarts))

    def start(self, indices: Sequence[int]) -> None:
        frames = read_json(self._run.progress).get("frames", 0)
        self._began |= dict.fromkeys(indices, (time.monotonic(), frames))
        self._jobs.collectors |= self._backend.start_collectors(self._point, indices, self._jobs.learners)
        self._backend.record(self._run, self._jobs)

    def tend(self, states: Mapping[str, JobState], progress: Mapping[str, Any]) -> None:
        if progress.get("phase") in ENDED or exists(self._run.result) or exists(self._run.halt):
            return
        for frozen in progress.get("frozen", []):
            job = self._jobs.collectors.get(frozen["index"])
            record = self._run.process("collector", frozen["index"])
            if job and job in states and (record.get("job_id"), record.get("pid")) == (job, frozen["pid"]):
                error = "it has made no progress for longer than an env's call may take"
                self._run.amend("collector", frozen["index"], error=error)
                self._backend.kill([job])
        for index, job in list(self._jobs.collectors.items()):
            # While the run finishes, collectors are meant to end, but the evaluator still has work to do.
            if job not in states and (index == EVALUATOR or progress.get("phase") != Phase.FINISHING):
                self._replace(index, progress.get("frames", 0))

    def _replace(self, index: int, frames: int) -> None:
        config = self._point.config
        name = job_name(index)
        record = self._run.process(*role_of(index))
        error = record.get("error") if record.get("job_id") == self._jobs.collectors.pop(index) else None
        files = [self._run.watchdog_file(*role_of(each)) for each in (index, *self._jobs.collectors)]
        report, *others = (read_watchdog(file) for file in files)
        _keep_crash(self._run, *role_of(index))
        files[0].unlink(missing_ok=True)
        error = error or report.error
        (began, before) = self._began[index]
        if report.hung and _hung_at_first_step([report, *others], frames):
            return self._run.ask_to_halt(f"The env of {name.lower()} never made a step. {error}")
        # An error that comes back within the first few episodes is a bug, however much is collected in between.
        has_settled = time.monotonic() - began > SETTLED_S
        if self._deaths[index].allows_restart(report.settled or has_settled or (not error and frames > before)):
            how = f"failed ({error.splitlines()[-1]})" if error else "died"
            tell(self._run, f"{name} {how}, and is being replaced.")
            try:
                return self.start([index])
            except SlurmError as refusal:
                error = str(refusal)
        verdict = f"{name} ended {self._deaths[index].count} times in a row (launcher.max_restarts)"
        verdict += f", and is given up. {error or log_tail(self._run, *role_of(index))}"
        left = len(self._jobs.collectors.keys() - {EVALUATOR})
        if index == EVALUATOR or left < min(config.topology.min_collectors, config.topology.collectors):
            self._run.ask_to_halt(verdict)
        else:
            tell(self._run, verdict)
