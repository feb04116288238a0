"""The learner's job: put the training loop together, run it, and leave a result."""

import functools
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from rlexp import runtime
from rlexp.agents.team_learner import start_group
from rlexp.collect.dispatcher import Dispatcher
from rlexp.collect.sources import Source
from rlexp.config.schema import Config
from rlexp.core.errors import EnvHungError, EnvInterruptedError, RankLostError, RunError, describe
from rlexp.core.roster import Roster
from rlexp.core.seeds import derive_seed
from rlexp.jobs import topologies
from rlexp.jobs.space_discovery import find_spaces, spaces_of_simulators, wait_for_spaces
from rlexp.run.directory import RunDirectory
from rlexp.run.files import read_json
from rlexp.run.locks import is_superseded
from rlexp.run.manifest import list_checkpoints
from rlexp.run.mirror import Mirror
from rlexp.run.result import Result, unfinished_result, write_result
from rlexp.run.stored_spaces import keep_stored_spaces
from rlexp.run.wandb_mirror import WandbMirror
from rlexp.system import watchdog
from rlexp.system.phase import Phase
from rlexp.system.process import tuned_torch
from rlexp.system.ranks import Ranks
from rlexp.system.signals import Interrupt
from rlexp.training.callbacks import Callbacks
from rlexp.training.checkpointing import Checkpointer
from rlexp.training.kept_state import KeptState
from rlexp.training.loop import Loop, limit_reached
from rlexp.training.reporting import Reporter
from rlexp.training.restore import start_learner
from rlexp.training.tracker import Counters, Tracker

log = logging.getLogger(__name__)

PULSE_S = 0.5


@dataclass
class LearnerJob:
    run: RunDirectory
    config: Config
    interrupt: Interrupt
    ranks: Ranks
    can_restart: bool  # whether a launcher or SLURM starts this process again
    on_progress: Callable[[dict[str, Any]], object] = bool

    def __post_init__(self) -> None:
        self._stack = ExitStack()
        self._is_rank_zero = self.ranks.rank == 0
        self._source: Source | None = None
        self._reporter: Reporter | None = None
        self._loop: Loop | None = None
        self._simulators: topologies.Simulators = {}

    def train(self) -> Result:
        """Train the run, or resume it. A failure is a result too. What calls for a restart is raised."""
        run, config, interrupt = self.run, self.config, self.interrupt
        with self._stack as stack:
            stack.enter_context(tuned_torch(config.launcher.learner.cpus_per_task))
            if self._is_rank_zero:
                stack.enter_context(run.lock("learner"))
                run.result.unlink(missing_ok=True)
            earlier_starts = self.ranks.gather(run.count_start() if self._is_rank_zero else 0)[0]
            run.register("learner", self.ranks.rank)
            runtime._seed(derive_seed(config.seed, "learner", self.ranks.rank))
            runtime._place_simulators(config.collector_device)
            mirror = _open_mirror(run, config) if self._is_rank_zero else Mirror()
            stack.callback(lambda: mirror.close(in_a_hurry=bool(interrupt.received)))
            try:
                with self._pulsing():
                    self._loop = self._make_loop(mirror, earlier_starts)
                    result = self._loop.run()
            except EnvInterruptedError:
                result = unfinished_result(run, "failed" if interrupt.fault else "interrupted", interrupt.fault)
            except Exception as error:
                if isinstance(error, RankLostError) or (isinstance(error, EnvHungError) and self.can_restart):
                    raise
                log.info("The learner failed", exc_info=True)
                result = unfinished_result(run, "failed", describe(error))
            if run.is_gone():
                return Result(run.path, "failed", error=run.gone_message())
            self._leave(result)
            if self._source:
                # SLURM sends the same signal to a job that it cancels and to one that it will start again.
                may_return = config.launcher.name == "slurm" and result.status == "interrupted" and not interrupt.halted
                self._source.close(final=not may_return)
            if self._is_rank_zero and not run.has_local_launcher():  # which has had time to import the plotting
                from rlexp.run.curve import leave_curve

                leave_curve(run)
        return result

    def _make_loop(self, mirror: Mirror, earlier_starts: int) -> Loop:
        run, config, interrupt = self.run, self.config, self.interrupt
        stored = self.ranks.gather(
            run.stored_spaces() if self._is_rank_zero and list_checkpoints(run.checkpoints) else None
        )[0]
        keep_stored_spaces(config, stored)
        self._simulators = topologies.hold_simulators(config, self.ranks, earlier_starts, self._stack)
        if self._simulators:
            spaces: Any = spaces_of_simulators(self._simulators.values(), config, self.ranks)
        elif config.spaces_come_from_collectors:
            dispatcher = self._open_source(Counters(), earlier_starts)
            assert isinstance(dispatcher, Dispatcher)
            run.set_phase(Phase.WAITING_FOR_COLLECTORS)
            spaces = wait_for_spaces(dispatcher, config, interrupt)
        else:
            spaces = find_spaces(config, self.ranks, stored)
        callbacks = Callbacks(config, self._is_rank_zero, interrupt.halt)
        kept = KeptState(config)
        for path, callback in callbacks.by_path.items():
            kept.follow(f"callback {path}", callback)
        start: Any = start_group if isinstance(spaces, Roster) else start_learner
        learner, counters = start(run, config, self.ranks, spaces, kept)
        tracker = Tracker(counters)
        reporter = self._reporter = Reporter(run, learner, tracker, mirror, earlier_starts, self._watch)
        checkpointer = Checkpointer(run, config, learner, tracker, kept)
        evaluator = topologies.make_evaluator(run, config, counters, learner, interrupt, self._simulators)
        self._stack.callback(evaluator.close)
        source = self._source or self._open_source(counters, earlier_starts)
        pause_at = self.ranks.gather(read_json(run.pause).get("frames"))[0]
        stop = functools.partial(limit_reached, config.stop, evaluator, learner, pause_at)
        return Loop(config, learner, source, evaluator, stop, reporter, checkpointer, callbacks, interrupt)

    def _open_source(self, counters: Counters, earlier_starts: int) -> Source:
        self._source = topologies.make_source(
            self.config, counters, self.ranks, earlier_starts, self.interrupt, self._simulators
        )
        if isinstance(self._source, Dispatcher):
            topologies.serve_collectors(self._source, self.run, self.config, self.ranks.rank, self._stack)
        self._stack.callback(self._source.close, final=False)
        return self._source

    def _leave(self, result: Result) -> None:
        if self._is_rank_zero:
            write_result(result)
        else:
            self.run.amend("learner", self.ranks.rank, error=result.error)

    def _watch(self, progress: dict[str, Any]) -> None:
        if self.run.is_gone():
            raise FileNotFoundError(self.run.path)
        if is_superseded(self.run.learner_lock):
            os._exit(1)  # anything that it wrote would spoil its successor's record
        if halt := read_json(self.run.halt):
            self.interrupt.halt(halt["error"])
        self.on_progress(progress)

    @contextmanager
    def _pulsing(self) -> Iterator[None]:
        """A thread that keeps reporting and listening while the main one is inside a slow or hung env."""

        def pulse() -> None:
            while not done.wait(PULSE_S):
                if watchdog.is_debugging():  # the display must not draw over the prompt
                    continue
                if error := watchdog.take_over():
                    self._end_process(str(error))
                with suppress(OSError):  # the main thread will meet a full disk too
                    if self._reporter:
                        self._reporter.refresh()
                    else:
                        self._watch({})

        done, thread = threading.Event(), threading.Thread(target=pulse, name="pulse", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _end_process(self, error: str) -> None:
        """The main thread has hung in native code, and can never be unwound. Save what there is, and exit."""
        try:
            self.interrupt.halt(error)
            if self._loop:
                with suppress(RunError):
                    self._loop.end_from_another_thread()
            if not self.can_restart:
                self._leave(unfinished_result(self.run, "failed", error))
                print(error, file=sys.stderr, flush=True)
        finally:
            os._exit(1)


def _open_mirror(run: RunDirectory, config: Config) -> Mirror:
    if config.logger.name == "tensorboard":
        from rlexp.run.tensorboard_mirror import TensorBoardMirror

        return TensorBoardMirror(run)
    return WandbMirror(run, config.logger.timeout_s) if config.logger.name == "wandb" else Mirror()
