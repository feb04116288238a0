"""A packed job: it takes runs from the tickets, and trains a few at a time, each in a process of its own.

Jobs that wait in SLURM's queue name this module, so it cannot move.
"""

import os
import shutil
import signal
import time
from collections import deque
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from rlexp.core.errors import ConfigError, describe
from rlexp.launch.backend import Jobs
from rlexp.launch.ensemble.study_report import write_summary_if_last
from rlexp.launch.jobs import TIME_LIMIT, load_config
from rlexp.launch.local import LocalBackend
from rlexp.launch.point import Point
from rlexp.launch.restarts import should_restart
from rlexp.launch.slurm.cluster import SlurmError, cluster_named
from rlexp.launch.slurm.tickets import Tickets
from rlexp.launch.supervisor import SAVE_S, Supervisor
from rlexp.run.directory import RunDirectory
from rlexp.run.files import exists
from rlexp.run.locks import IN_PACK, is_superseded
from rlexp.run.manifest import list_checkpoints
from rlexp.run.result import read_result, unfinished_result, write_unless_present
from rlexp.system.signals import Interrupt, catch_signals

LOOK_S = 0.5  # between looks at the tickets, while there is none to take
IDLE_S = 30.0  # how long it waits for more of them
YOUNG_S = 30.0


class _Workers(LocalBackend):
    def record(self, run: RunDirectory, jobs: Jobs) -> None:
        """The run's record names its ticket, and stays as it is."""


@dataclass
class _Held:
    supervisor: Supervisor
    lock: ExitStack
    began: float
    is_fresh: bool


class _Pack:
    def __init__(self, tickets: Tickets, size: int, workers: LocalBackend, interrupt: Interrupt) -> None:
        self._tickets = tickets
        self._size = size
        self._workers = workers
        self._interrupt = interrupt
        self._job = os.environ["SLURM_JOB_ID"]
        self._cluster = cluster_named(None)
        self._held: dict[str, _Held] = {}
        self._unclaimed: deque[str] = deque()
        self._began = self._busy_at = self._look_at = time.monotonic()
        self._last: RunDirectory | None = None

    def run(self) -> None:
        for name, holder in self._tickets.holders().items():
            if holder == self._job and (run := self._tickets.run_of(name)):  # an earlier start of this job was killed
                run.break_locks_of_jobs()
                self._put_back(name, run, starts_over=not list_checkpoints(run.checkpoints) and not run.policy.exists())
        while not self._interrupt:
            self._fill()
            if self._held:
                self._busy_at = time.monotonic()
            elif self._is_done():
                return self._leave()
            time.sleep(self._workers.poll_s)
            self._poll()
        self._hand_back()

    def _is_done(self) -> bool:
        is_over = self._tickets.is_closed() or time.monotonic() - self._busy_at > IDLE_S
        return is_over and None not in self._tickets.holders().values()

    def _fill(self) -> None:
        if len(self._held) < self._size and not self._unclaimed and time.monotonic() >= self._look_at:
            self._unclaimed += (name for name, holder in self._tickets.holders().items() if not holder)
            self._look_at = time.monotonic() + LOOK_S
        while len(self._held) < self._size and self._unclaimed and not self._interrupt:
            name = self._unclaimed.popleft()
            if self._tickets.claim(name, self._job) and (run := self._tickets.run_of(name)):
                self._start(name, run)

    def _start(self, name: str, run: RunDirectory) -> None:
        if exists(run.halt):
            write_unless_present(unfinished_result(run, "interrupted"))
            return self._end(name, run)
        try:
            with ExitStack() as lock:
                supervisor = Supervisor(Point(load_config(run), run), self._workers)
                lock.enter_context(run.lock("launcher"))
                is_fresh = not list_checkpoints(run.checkpoints)
                supervisor.start()
                self._held[name] = _Held(supervisor, lock.pop_all(), time.monotonic(), is_fresh)
        except (ConfigError, OSError) as error:  # one run's trouble must not end the others
            with suppress(OSError):
                write_unless_present(unfinished_result(run, "failed", describe(error)))
            self._end(name, run)

    def _poll(self) -> None:
        states = self._workers.states()
        for name, held in list(self._held.items()):
            run = held.supervisor.point.run
            if is_superseded(run.learner_lock):
                os._exit(1)  # SLURM has given this node up, and has started the job again elsewhere
            if not self._interrupt and (result := held.supervisor.poll(states)):
                self._held.pop(name).lock.close()
                if result.status == "interrupted":  # SLURM's signal may reach a run before this process
                    self._put_back(name, run, self._is_young(held))
                else:
                    self._end(name, run)

    def _end(self, name: str, run: RunDirectory) -> None:
        self._tickets.remove(name)
        self._last = run
        print(f"{run.path}: {result.status if (result := read_result(run)) else 'gone'}", flush=True)

    def _is_young(self, held: _Held) -> bool:
        """A run that has had most of the job's time limit would never get further by starting over."""
        now = time.monotonic()
        limit = min(YOUNG_S, (now - self._began) / 2) if TIME_LIMIT in self._interrupt.received else YOUNG_S
        return held.is_fresh and now - held.began < limit

    def _put_back(self, name: str, run: RunDirectory, starts_over: bool) -> None:
        """Let any job take the run again, unless it has ended or was cancelled."""
        if run.is_gone():
            return self._end(name, run)
        is_out_of_time = TIME_LIMIT in self._interrupt.received and not starts_over
        if is_out_of_time:
            run.amend("learner", 0, timed_out=True)
        if not should_restart(run, preempted=not is_out_of_time):
            return self._end(name, run)
        if starts_over:
            _start_over(run)
        self._tickets.release(name)

    def _hand_back(self) -> None:
        """The job is being preempted or cancelled, or is at its time limit."""
        is_young = {name: self._is_young(held) for name, held in self._held.items()}
        self._workers.close(wait_s=SAVE_S)
        for name, held in self._held.items():
            held.lock.close()
            self._put_back(name, held.supervisor.point.run, is_young[name])
        if not self._tickets.holders():
            self._leave()
        elif self._interrupt.received == [TIME_LIMIT] or self._cluster.is_preempted(self._job):
            try:
                self._cluster.requeue(self._job)
            except SlurmError:  # where that is forbidden, a waiting launcher submits a new job
                self._tickets.leave(self._job)

    def _leave(self) -> None:
        self._tickets.leave(self._job)
        if not self._tickets.is_closed() or self._tickets.holders():
            return
        with suppress(SlurmError):
            self._cluster.cancel(self._tickets.jobs(), "--state=PENDING")
        if self._last and not self._last.is_gone():
            write_summary_if_last(self._last)


def _start_over(run: RunDirectory) -> None:
    """A resumed run begins new episodes. One that starts over instead ends with the weights that it gets alone."""
    for file in (run.policy, run.best, run.starts, run.progress):
        file.unlink(missing_ok=True)
    shutil.rmtree(run.checkpoints, ignore_errors=True)


def pack_job(folder: str, size: int) -> None:
    os.environ[IN_PACK] = "1"
    signal.signal(TIME_LIMIT, signal.SIG_IGN)  # or submitit's handler would requeue a job that has finished
    with catch_signals(TIME_LIMIT) as interrupt, closing(_Workers(is_for_a_study=True)) as workers:
        _Pack(Tickets(Path(folder)), size, workers, interrupt).run()
