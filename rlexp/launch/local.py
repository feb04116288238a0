"""Jobs as processes on this machine."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import submitit

from rlexp import runtime
from rlexp.config.references import for_jobs
from rlexp.launch import forker, jobs
from rlexp.launch.backend import Backend, Jobs, role_of, worker_indices
from rlexp.launch.forker import Forker
from rlexp.launch.gpu_turns import GpuTurns
from rlexp.launch.point import Point
from rlexp.launch.provenance import code_folders
from rlexp.launch.slurm.cluster import JobState
from rlexp.launch.status import record_jobs
from rlexp.run.directory import RunDirectory
from rlexp.system import clock
from rlexp.system.process import TRANSLATIONS

SUSPENDED_S = 15.0  # a job that a signal keeps stopped for this long is replaced
RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_RANK", "MASTER_ADDR", "MASTER_PORT")


class _Job(submitit.Job[Any]):
    """submitit wants a class for each kind of job. The backend keeps the process, so this one only names files."""


class _Executor(submitit.LocalExecutor):
    """Only writes submitit's job. The stock executor adds a second process and a time limit, and hides GPUs."""

    def __init__(self, run: RunDirectory, job_id: str) -> None:
        super().__init__(run.submitit)
        self._job_id = job_id

    def _submit_command(self, command: str) -> Any:
        return _Job(self.folder, self._job_id)


class LocalBackend(Backend):
    poll_s = 0.05

    def __init__(self, is_for_a_study: bool = False) -> None:
        self._is_for_a_study = is_for_a_study
        self._translations = tempfile.TemporaryDirectory(prefix="rlexp-", ignore_cleanup_errors=True)
        self._processes: dict[str, psutil.Process] = {}
        self._forkers: dict[tuple[Path, str], Forker] = {}
        self._stall_s: dict[str, float] = {}
        self._stopped_since: dict[str, float] = {}
        self._run_of: dict[str, Path] = {}
        self._gpus = GpuTurns()

    def start_learner(self, point: Point, again: bool = False) -> list[str]:
        size = point.config.topology.learners
        group = {"WORLD_SIZE": size, "RLEXP_ATTEMPT": uuid.uuid4().hex}
        places = [dict.fromkeys(("RANK", "LOCAL_RANK", "SUBMITIT_LOCAL_GLOBALID"), rank) for rank in range(size)]
        return [self._start(point, "learner", rank, group | place) for rank, place in enumerate(places)]

    def start_collectors(self, point: Point, indices: Sequence[int], learners: list[str]) -> dict[int, str]:
        return {index: self._start(point, "collector", index, {}) for index in indices}

    def record(self, run: RunDirectory, jobs: Jobs) -> None:
        record_jobs(run, "local", jobs)

    def _start(self, point: Point, role: str, index: int, variables: dict[str, Any]) -> str:
        run = point.run
        job_id = f"{role}-{uuid.uuid4().hex[:8]}"
        threads = getattr(point.config.launcher, role).cpus_per_task
        variables = {"OMP_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": threads, **variables}
        variables |= {"SUBMITIT_EXECUTOR": "local", "SUBMITIT_LOCAL_JOB_ID": job_id}
        variables |= for_jobs(point.config.references) | {TRANSLATIONS: self._translations.name}
        place = (role, index) if role == "learner" else role_of(index)
        log = run.log(*place)
        self._run_of[job_id] = run.path
        self._gpus.keep_only({run.path, *(self._run_of[job] for job in self._processes)})
        variables[runtime._GPU_TURN] = self._gpus.turn(run.path, point.config, *place)
        executor = _Executor(run, job_id)
        learner, collector = jobs.entries(point)
        if role == "learner":
            executor.submit(learner, str(run.path))
        else:
            executor.submit(collector, str(run.path), index)
        # Only now, or a job whose launcher is killed here would wait a minute for its file.
        self._processes[job_id] = self._process(run, log, {key: str(value) for key, value in variables.items()})
        self._stall_s[job_id] = point.config.topology.stall_s or SUSPENDED_S
        return job_id

    def _process(self, run: RunDirectory, log: Path, variables: dict[str, str]) -> psutil.Process:
        """Each job has a session of its own. So Ctrl-C reaches the launcher alone, which stops the jobs in order."""
        dropped = ("TORCHELASTIC_", "SUBMITIT_", "WANDB_SERVICE")
        inherited = {key: x for key, x in os.environ.items() if not (key in RANK_VARIABLES or key.startswith(dropped))}
        cwd = Path(code_folders(run)[0])
        variables = inherited | variables
        if forker.IS_SAFE:
            if (kind := (cwd, variables["OMP_NUM_THREADS"])) not in self._forkers:
                self._forkers[kind] = forker.forker_for(cwd, variables)
                if self._is_for_a_study:
                    self._forkers[kind].warm_up()
            if process := self._forkers[kind].start(run.submitit, log, variables):
                return process
        with log.open("ab") as file:
            return psutil.Popen(
                [sys.executable, "-u", "-m", "submitit.core._submit", str(run.submitit)],
                cwd=cwd,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    def close(self, wait_s: float = 0) -> None:
        """Kill every job, after giving it `wait_s` seconds to close its envs."""
        self.stop(list(self._processes))
        deadline = clock.now() + wait_s
        while clock.now() < deadline and self.states():
            time.sleep(self.poll_s)
        self.kill(list(self._processes))
        while self._forkers:
            self._forkers.popitem()[1].close()
        self._translations.cleanup()

    def states(self) -> dict[str, JobState]:
        # Killing a job that has ended also ends the processes that its envs started.
        self.kill([job_id for job_id in self._processes if self._is_over(job_id)])
        return dict.fromkeys(self._processes, JobState("RUNNING"))

    def _is_over(self, job_id: str) -> bool:
        """Whether the job has ended, or has been suspended by a signal for too long."""
        process = self._processes[job_id]
        try:
            status = process.status() if process.is_running() else psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True
        if status == psutil.STATUS_STOPPED:
            return clock.now() - self._stopped_since.setdefault(job_id, clock.now()) > self._stall_s[job_id]
        self._stopped_since.pop(job_id, None)
        return status == psutil.STATUS_ZOMBIE

    def stop(self, ids: Collection[str]) -> None:
        for job_id in self._processes.keys() & ids:
            with suppress(psutil.NoSuchProcess):
                self._processes[job_id].terminate()

    def kill(self, ids: Collection[str]) -> None:
        for job_id in self._processes.keys() & ids:
            process = self._processes.pop(job_id)
            del self._run_of[job_id], self._stall_s[job_id]
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(psutil.TimeoutExpired):
                process.wait(10)


def runs_that_fit(points: list[Point]) -> int:
    """How many runs fit on this machine's CPUs at a time, judged by the largest one."""

    def cpus(point: Point) -> int:
        topology, launcher = point.config.topology, point.config.launcher
        collecting = len(worker_indices(point.config)) * launcher.collector.cpus_per_task
        return topology.learners * launcher.learner.cpus_per_task + collecting

    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, available // max(map(cpus, points)))
