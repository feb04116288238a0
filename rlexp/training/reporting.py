"""What a run tells the outside: rows of metrics, its progress, and its result."""

import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rlexp.algorithms.learner import Learner
from rlexp.collect.sources import Health
from rlexp.core.phase import Phase
from rlexp.run.directory import RunDirectory
from rlexp.run.files import write_json
from rlexp.run.metrics import append_row, rewind
from rlexp.run.result import Result
from rlexp.run.wandb_mirror import WandbMirror
from rlexp.training.metrics import Tracker

PROGRESS_S = 0.2


@dataclass
class Reporter:
    """Every rank has one, and only rank 0's writes."""

    run: RunDirectory
    learner: Learner
    tracker: Tracker
    mirror: WandbMirror
    earlier_starts: int
    on_progress: Callable[[dict[str, Any]], None]  # called on every rank, a few times a second

    def __post_init__(self) -> None:
        self._is_rank_zero, self._reported_at = self.learner.ranks.rank == 0, 0.0
        if self._is_rank_zero:
            self.tracker.skip_to(rewind(self.run.metrics, self.tracker.counters.frames or -1))

    def write_row(self, metrics: dict[str, float]) -> None:
        row = {**self.tracker.take_row(), "updates": self.learner.updates, **metrics}
        if self._is_rank_zero:
            append_row(self.run.metrics, row)
            self.mirror.log(row)

    def report_progress(self, health: Health, phase: Phase, force: bool = False) -> None:
        if not force and time.monotonic() - self._reported_at <= PROGRESS_S:
            return
        self._reported_at = time.monotonic()
        progress = {
            **dataclasses.asdict(self.result("running")),
            "run_dir": str(self.run.path),
            "phase": phase,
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
        result.seconds, result.fps = round(self.tracker.now(), 3), counters.fps and round(counters.fps, 1)
        result.restarts = self.earlier_starts + counters.replaced + counters.evaluation_restarts
        return result
