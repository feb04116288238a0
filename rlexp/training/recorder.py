"""Everything that the training loop leaves behind: metrics, progress, evaluations, checkpoints and the result."""

import dataclasses
import logging
import math
import time
from collections.abc import Callable
from typing import Any

import torch

from rlexp.algorithms.learner import Learner
from rlexp.collect.sources import Health
from rlexp.config.schema import Config
from rlexp.core.seeds import derive_seed
from rlexp.run.checkpoints import prune_checkpoints, save_checkpoint
from rlexp.run.directory import RunDirectory
from rlexp.run.files import write_atomic, write_json
from rlexp.run.manifest import DamagedError
from rlexp.run.metrics import append_row, rewind
from rlexp.run.result import Result
from rlexp.run.wandb_mirror import WandbMirror
from rlexp.training.callbacks import Callbacks
from rlexp.training.evaluation import Evaluator
from rlexp.training.metrics import Counters, Tracker
from rlexp.training.saved_policy import pack_policy, read_policy

log = logging.getLogger(__name__)

PROGRESS_S = 0.2


class Recorder:
    """Every rank has one and calls it alike. Rank 0's writes; the others' only add their replay to checkpoints."""

    def __init__(
        self,
        run: RunDirectory,
        config: Config,
        learner: Learner,
        tracker: Tracker,
        mirror: WandbMirror,
        start: int,
        on_progress: Callable[[dict[str, Any]], None],
        callbacks: Callbacks,
    ) -> None:
        """`start` counts the learner's earlier starts. `on_progress` is called on every rank, a few times a second."""
        self._on_progress, self.callbacks = on_progress, callbacks
        self._run, self._config, self._learner, self._tracker, self._mirror = run, config, learner, tracker, mirror
        self._counters: Counters = tracker.counters
        self._start, self._ranks = start, learner.ranks
        self._writes = self._ranks.rank == 0
        self._policy = config.algorithm.make_policy(learner.spaces, torch.device("cpu"))
        self._evaluator = Evaluator(config) if self._writes and config.env.name != "external" else None
        self.has_died = self._ranks.gather(run.deaths.exists())[0]
        self._best = -math.inf
        self._reported = 0.0
        self.saved_frames = self._counters.frames or None
        if self._writes:
            tracker.skip_to(rewind(run.metrics, self._counters.frames or -1))
            run.policy.unlink(missing_ok=True)  # it is no longer final, and its checkpoint has a copy
            try:
                self._best = read_policy(run.best).about["eval_return"] if run.best.exists() else -math.inf
            except DamagedError as error:
                log.warning("%s The next evaluation replaces it.", error)

    def write_row(self, metrics: dict[str, float]) -> None:
        row = {**self._tracker.take_row(), "updates": self._learner.updates, **metrics}
        row |= self.callbacks.take_metrics()
        if self._writes:
            append_row(self._run.metrics, row)
            self._mirror.log(row)

    def report_progress(self, health: Health, phase: str, force: bool = False) -> None:
        if force or time.monotonic() - self._reported > PROGRESS_S:
            self._reported = time.monotonic()
            progress = self._progress(health, phase)
            if self._writes:
                write_json(self._run.progress, progress, durable=False)
            self._on_progress(progress)

    def _progress(self, health: Health, phase: str) -> dict[str, Any]:
        return {
            **dataclasses.asdict(self.result("running")),
            "run_dir": str(self._run.path),
            "phase": phase,
            "train_return": self._counters.train_return,
            "eval_return": self._counters.eval_return,
            "collectors": health.alive,
            "frozen": health.frozen,
            "time": time.time(),
        }

    def evaluate(self, abandon: Callable[[], bool], final: bool = False) -> dict[str, float]:
        """Metrics of the current policy, the same on every rank; none if abandoned."""
        metrics: dict[str, float] = {}
        with self._tracker.spending("evaluating"):
            if self._evaluator:
                self._policy.load(self._learner.weights())
                seed = derive_seed(self._config.seed, "final" if final else "eval", self._counters.frames)
                if (returns := self._evaluator.returns(self._policy, seed, abandon)) is not None:
                    name = "eval/final_return" if final else "eval/return"
                    metrics = {name: float(returns.mean()), f"{name}_std": float(returns.std())}
                    self.consider_best(metrics[name], final)
                self._counters.evaluation_restarts += self._evaluator.restarts
                self._evaluator.restarts = 0
            return self._ranks.gather(metrics)[0]

    def consider_best(self, score: float, final: bool) -> None:
        """The final episodes choose nothing, so the final policy is the best only if no other was evaluated."""
        if not self._run.best.exists() if final else score > self._best:
            self._best = score
            write_atomic(self._run.best, self._pack_policy(eval_return=score))

    def checkpoint(self) -> None:
        frames, learner = self._counters.frames, self._learner
        if frames in (self.saved_frames, 0):
            return
        with self._tracker.spending("checkpointing"):
            counters = dataclasses.replace(self._counters, seconds=self._tracker.now())
            state = {"learner": learner.state_dict(), "counters": dataclasses.asdict(counters)}
            root, policy = self._run.checkpoints, self._pack_policy()
            folder = save_checkpoint(root, frames, state, policy, learner.replay_rows(), self._ranks)
            prune_checkpoints(root, frames, self._config.checkpoint.keep)
        self.saved_frames = frames
        if self._writes:
            self._mirror.log_checkpoint(folder)
            self.callbacks.call("on_checkpoint", folder)

    def save_policy(self) -> None:
        if self._writes:
            write_atomic(self._run.policy, self._pack_policy())

    def _pack_policy(self, **notes: Any) -> bytes:
        self._policy.load(self._learner.weights())
        return pack_policy(self._policy, self._config.algorithm, frames=self._counters.frames, **notes)

    def result(self, status: str, eval_return: float | None = None) -> Result:
        counters = self._counters
        return Result(
            self._run.path,
            status,
            counters.frames,
            counters.episodes,
            self._learner.updates,
            eval_return,
            seconds=round(self._tracker.now(), 3),
            fps=counters.fps and round(counters.fps, 1),
            restarts=self._start + counters.replaced + counters.evaluation_restarts,
            objective=eval_return,
            objective_source=None if eval_return is None else "final_evaluation",
        )

    def close(self) -> None:
        if self._evaluator:
            self._evaluator.close()
