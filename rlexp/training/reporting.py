"""What a run tells the outside: rows of metrics, its progress, and its result."""

import dataclasses
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rlexp.algorithms.learner import Learner
from rlexp.collect.sources import Health
from rlexp.config.schema import Config
from rlexp.run.directory import RunDirectory
from rlexp.run.files import write_json
from rlexp.run.metrics import append_row, each_row, rewind
from rlexp.run.mirror import Mirror
from rlexp.run.result import Result
from rlexp.run.time_shares import MUCH_EVALUATION, evaluation_advice, time_shares
from rlexp.system import watchdog
from rlexp.system.phase import Phase
from rlexp.training.diagnosis import can_be_judged, diagnose
from rlexp.training.tracker import Tracker

log = logging.getLogger(__name__)

PROGRESS_S, SLOW_S = 0.5, 2.0
MANY_DROPS = 0.03
FIRST_LOOK_FRAMES = 100_000


@dataclass
class Reporter:
    """Every rank has one, and only rank 0's writes."""

    run: RunDirectory
    learner: Learner
    tracker: Tracker
    mirror: Mirror
    earlier_starts: int
    on_progress: Callable[[dict[str, Any]], None]  # called on every rank, a few times a second

    def __post_init__(self) -> None:
        self._is_rank_zero = self.learner.ranks.rank == 0
        self._reported_at = 0.0
        self._health = Health()
        self._phase = Phase.STARTING
        self._lock = threading.RLock()
        self._stage: tuple[Any, ...] = ()  # the frames and the phase, with the env steps and the time when they began
        self._dropped = self.tracker.counters.dropped_frames
        self._warned: set[str] = set()
        self._next_look = FIRST_LOOK_FRAMES
        if self._is_rank_zero:
            self.tracker.skip_to(rewind(self.run.metrics, self.tracker.counters.frames or -1))
            self.mirror.catch_up()

    def write_row(self, metrics: dict[str, float]) -> dict[str, float]:
        row = {**self.tracker.take_row(), "updates": self.learner.updates, **metrics}
        self._dropped = int(row["dropped_frames"])
        if self._is_rank_zero:
            append_row(self.run.metrics, row)
            self.mirror.log(row)
        return row

    def warn_of_drops(self, unused: float, advice: str) -> None:
        """`unused` frames were left over at the end, which biases nothing."""
        dropped = self._dropped - unused
        frames = self.tracker.counters.frames
        if dropped > MANY_DROPS * (frames + dropped):
            share = f"{dropped / (frames + dropped):.0%} of the frames ({dropped:,.0f})"
            self._warn_once("drops", f"{share} were dropped, which can bias what is learned. {advice}")

    def warn_of_slow_evaluation(self) -> None:
        """A short run is told at its end."""
        share = time_shares(self.tracker.counters.spent).get("evaluation", 0)
        if share > MUCH_EVALUATION and self.tracker.now() > 60:
            self._warn_once("evaluation", evaluation_advice(share, in_background=False))

    def warn_if_not_learning(self, config: Config, is_over: bool = False) -> None:
        """It looks each time that the frames have doubled, and at the end. It speaks at most once before the end."""
        frames = self.tracker.counters.frames
        if not (self._is_rank_zero and can_be_judged(config)) or not (is_over or frames >= self._next_look):
            return
        self._next_look = 2 * frames
        if message := diagnose(each_row(self.run.metrics), config, self.learner.spaces, is_over):
            self._warn_once(f"not learning, {is_over}", message)

    def _warn_once(self, topic: str, message: str) -> None:
        if self._is_rank_zero and topic not in self._warned:
            self._warned.add(topic)
            log.warning(message)

    def report_progress(self, health: Health, phase: Phase, force: bool = False) -> None:
        self._health = health
        self._phase = phase
        self.refresh(force)

    def refresh(self, force: bool = False) -> None:
        """Another thread calls this too, so that a run shows progress while the loop is inside a slow env."""
        with self._lock:
            if force or time.monotonic() - self._reported_at > PROGRESS_S:
                self._reported_at = time.monotonic()
                self._write_progress(self._health, self._phase)

    def _steps_in_hand(self, health: Health, phase: Phase) -> int:
        """The env steps of the batch or the evaluation that is under way, once it has proved slow."""
        steps = health.env_steps + int(watchdog.pace()["steps"])
        if self._stage[:2] != (self.tracker.counters.frames, phase):
            self._stage = self.tracker.counters.frames, phase, steps, time.monotonic()
        return max(0, steps - self._stage[2]) if time.monotonic() - self._stage[3] > SLOW_S else 0

    def _write_progress(self, health: Health, phase: Phase) -> None:
        progress = {
            **dataclasses.asdict(self.result("running")),
            "steps_in_hand": self._steps_in_hand(health, phase),
            "run_dir": str(self.run.path),
            "phase": phase,
            "device": str(self.learner.device),
            "train_return": self.tracker.counters.train_return,
            "eval_return": self.tracker.counters.eval_return,
            "collectors": health.alive,
            "frozen": health.frozen,
            "time": time.time(),
        }
        if self._is_rank_zero:
            write_json(self.run.progress, progress, durable=False)
        self.on_progress(progress)

    def result(self, status: str) -> Result:
        counters = self.tracker.counters
        result = Result(self.run.path, status, counters.frames, counters.episodes, self.learner.updates)
        result.seconds = round(self.tracker.now(), 3)
        result.fps = counters.fps and round(counters.fps, 1)
        result.restarts = self.earlier_starts + counters.replaced + counters.evaluation_restarts
        result.dropped_frames = self._dropped
        result.time_shares = time_shares(counters.spent)
        return result
