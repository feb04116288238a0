"""The one queue of runs. Sweeps, ensembles, populations and searches put points in, and take results out."""

import math
import os
import signal
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from rlexp.core.errors import ConfigError
from rlexp.launch.backend import Backend, Jobs, worker_indices
from rlexp.launch.display import Display
from rlexp.launch.ensemble.members import record_ensembles
from rlexp.launch.forker import dismiss_early
from rlexp.launch.in_process import run_in_process
from rlexp.launch.local import LocalBackend, runs_that_fit
from rlexp.launch.point import NewFolders, Point
from rlexp.launch.slurm.cluster import SlurmError
from rlexp.launch.slurm.pack_backend import PackBackend
from rlexp.launch.slurm.slurm_backend import SlurmBackend
from rlexp.launch.status import record_jobs
from rlexp.launch.supervisor import Supervisor
from rlexp.run.result import Result, unfinished_result, write_result
from rlexp.system.process import import_quickly
from rlexp.system.signals import Interrupt

Ended = tuple[Point, Result]
CHORES_S, CHORES_SHARE = 1.0, 0.01  # what takes time for each run of the study is done seldom


def trains_here(point: Point) -> bool:
    """Whether the point is a lone run of one process, which needs no job."""
    config = point.config
    is_one_run = not point.within and not config.ensemble.members
    return is_one_run and not worker_indices(config) and config.topology.learners == 1


class RunQueue:
    """Its workers stay warm until it is closed. All its points have one launcher."""

    def __init__(self, interrupt: Interrupt, display: Display) -> None:
        self.interrupt = interrupt
        self.display = display
        self._backend: Backend | None = None
        self._window = math.inf  # SLURM keeps the runs that wait
        self._waiting: deque[Point] = deque()
        self._active: dict[Supervisor, ExitStack] = {}
        self._ended: deque[Ended] = deque()
        self._unrecorded: list[Point] = []
        self._chores_at = 0.0

    def __enter__(self) -> "RunQueue":
        return self

    def __exit__(self, *_: object) -> None:
        with ExitStack() as stack:
            for own in self._active.values():
                stack.enter_context(own)
            if self._backend:
                self._backend.close()

    def __len__(self) -> int:
        """The points whose results have not been taken yet."""
        return len(self._waiting) + len(self._active) + len(self._ended)

    def run(self, points: list[Point]) -> dict[Path, Result]:
        self.put(points)
        return {point.run.path: result for point, result in self.results()}

    def put(self, points: list[Point]) -> None:
        """Add points that have been checked. Each trains to its end, or to its `until`."""
        if not points:
            return
        if points[0].config.launcher.name == "slurm":
            self._submit(points)
        else:
            for point in points:
                point.prepare()
                record_jobs(point.run, "local", Jobs())
            self._window = points[0].config.launcher.max_parallel or runs_that_fit(points)
            self._waiting += points
        record_ensembles(points)

    def results(self) -> Iterator[Ended]:
        """Each point as it ends, until none is left. More may be put in meanwhile."""
        while len(self):
            if self._ended:
                yield self._ended.popleft()
            elif self._waiting and trains_here(self._waiting[0]):
                dismiss_early()
                point = self._waiting.popleft()
                self._end(point, run_in_process(point, self.interrupt, self.display))
            else:
                self._work()
        self._record()

    def _submit(self, points: list[Point]) -> None:
        dismiss_early()
        launcher = points[0].config.launcher
        is_first = self._backend is None
        backend = self._backend = self._backend or (PackBackend if launcher.pack else SlurmBackend)(points)
        assert isinstance(backend, SlurmBackend)
        if launcher.dry_run:
            self.display.say("\n".join(backend.scripts(points)))
            self._ended += ((point, Result(point.run.path, "planned")) for point in points)
            return
        supervisors = [Supervisor(point, backend) for point in points]
        folders = [NewFolders(point.run.path) for point in points]
        try:
            if is_first:
                backend.rehearse(points)
            for supervisor in supervisors:
                supervisor.point.prepare()
                if not self.interrupt:
                    supervisor.start()
                    self.display.submitted(supervisor.point, supervisor.jobs)
            self.display.packed(backend.staff())
        except SlurmError as error:
            backend.withdraw([job for each in (*self._active, *supervisors) for job in each.jobs.all()])
            for folder in reversed(folders):
                folder.remove()
            limit = "\nEach collector counts as a job. Submit fewer runs at a time, or use topology=inline with "
            hint = f"{limit}launcher.pack." if "MaxSubmit" in str(error) else ""
            raise ConfigError(f"SLURM refused a job, so none is left in the queue.\n{error}{hint}") from error
        for supervisor in supervisors:
            if not supervisor.jobs.learners:
                self._call_off(supervisor.point)
            elif launcher.wait or self.interrupt:
                self._follow(supervisor)
            else:
                self._ended.append((supervisor.point, Result(supervisor.point.run.path, "submitted")))

    def _work(self) -> None:
        backend = self._backend = self._backend or self._local_backend()
        if backend.restarts_learners and self.interrupt.received == [signal.SIGHUP]:
            # SIGHUP only means that the connection dropped. SLURM's jobs go on without the launcher.
            for supervisor in list(self._active):
                self._active.pop(supervisor).close()
                self._ended.append((supervisor.point, Result(supervisor.point.run.path, "submitted")))
            return
        if time.monotonic() >= self._chores_at:
            self._do_chores()
        while self._waiting and (len(self._active) < self._window or self.interrupt):
            if self._is_called_off(point := self._waiting.popleft()):
                self._call_off(point)
            else:
                self._follow(supervisor := Supervisor(point, backend)).enter_context(point.run.lock("launcher"))
                supervisor.start()
        time.sleep(backend.poll_s)
        self._poll(backend)

    def _local_backend(self) -> Backend:
        if is_for_a_study := bool(self._waiting[0].within):
            import_quickly("rlexp.analysis.report")  # now, while the first job waits for torch's import anyway
        return LocalBackend(is_for_a_study)

    def _do_chores(self) -> None:
        began = time.thread_time()
        points, self._waiting = self._waiting, deque()
        for point in points:
            (self._call_off if self._is_called_off(point) else self._waiting.append)(point)
        self._record()
        self._chores_at = time.monotonic() + max(CHORES_S, (time.thread_time() - began) / CHORES_SHARE)

    def _record(self) -> None:
        record_ensembles(self._unrecorded)
        self._unrecorded = []

    def _is_called_off(self, point: Point) -> bool:
        return bool(self.interrupt) or os.path.exists(point.run.halt)

    def _call_off(self, point: Point) -> None:
        write_result(result := unfinished_result(point.run, "interrupted"))
        self._ended.append((point, result))
        self._unrecorded.append(point)

    def _follow(self, supervisor: Supervisor) -> ExitStack:
        stack = self._active[supervisor] = ExitStack()
        stack.enter_context(self.display.following(supervisor.point))
        return stack

    def _poll(self, backend: Backend) -> None:
        if self.interrupt:
            self.display.say_once("Stopping at a checkpoint. Another Ctrl-C kills the jobs without one.")
            for supervisor in self._active:
                supervisor.stop()
        if self.interrupt.received.count(signal.SIGINT) > 1:
            backend.kill([job for supervisor in self._active for job in supervisor.jobs.all()])
        states = backend.states()
        for supervisor in list(self._active):
            self.display.update(supervisor.point, supervisor.jobs, states)
            if result := supervisor.poll(states):
                self._active.pop(supervisor).close()
                self._end(supervisor.point, result)

    def _end(self, point: Point, result: Result) -> None:
        self.display.ended(point, result)
        self._ended.append((point, result))
        self._unrecorded.append(point)
