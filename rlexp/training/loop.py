"""The one training loop: take a batch from the source, update, publish, record.

Every decision is made from numbers that all ranks have agreed on, so they make the same collective calls in the
same order whatever data each one has.
"""

import dataclasses
import logging
import math
import time
from collections import Counter

import torch

from rlexp.algorithms.learner import Learner
from rlexp.collect.collector import CollectRequest
from rlexp.collect.sources import Health, Source
from rlexp.config.schema import Config
from rlexp.core.episode import Episode
from rlexp.core.errors import RunError
from rlexp.core.fragment import Fragment
from rlexp.core.signals import Interrupt
from rlexp.run.result import Result
from rlexp.training.metrics import Tracker
from rlexp.training.recorder import Recorder

log = logging.getLogger(__name__)

ROW_S = 10.0
ROWS_A_RUN, FEWEST_FRAMES_A_ROW = 1000, 500


class Loop:
    def __init__(
        self,
        config: Config,
        learner: Learner,
        source: Source,
        tracker: Tracker,
        recorder: Recorder,
        interrupt: Interrupt,
    ) -> None:
        self.config, self.learner, self.source, self.interrupt = config, learner, source, interrupt
        self.tracker, self.counters, self.recorder, self.ranks = tracker, tracker.counters, recorder, learner.ranks
        self._before = dataclasses.replace(self.counters)  # the source counts from 0 at each start
        self._health = Health()
        self._metrics: dict[str, float] = {}
        self._saved_at = self._staffed_at = self.counters.seconds
        self.goal_is_met = False

    def run(self) -> Result:
        self._publish()
        self.recorder.report_progress(self._health, "waiting for collectors", force=True)
        batch: list[Fragment] = []
        while not self._is_done():
            if not batch:
                with self.tracker.spending("collecting"):
                    batch = self.source.collect()
            with self.tracker.spending("waiting"):
                totals = self._agree(batch)
            if totals["interrupted"]:
                return self._end("interrupted")
            staffed = self._is_staffed()
            if staffed and totals["frames"] and not totals["unready"]:
                self._learn(batch, totals)
                batch = []
            elif not (staffed and totals["unready"]):  # no rank has anything to block on
                time.sleep(0.02)
            self.recorder.report_progress(self._health, self._phase(staffed))
        return self._finish()

    def _phase(self, staffed: bool) -> str:
        return "training" if staffed else "waiting for collectors"

    def _agree(self, batch: list[Fragment]) -> Counter[str]:
        """Sum what each rank has and knows, in one collective call. Time is rank 0's."""
        health, episodes = self.source.health(), [episode for fragment in batch for episode in fragment.episodes]
        mine = {
            "frames": sum(fragment.frames for fragment in batch),
            "episodes": len(episodes),
            "return": sum(episode.total_reward for episode in episodes),
            "length": sum(episode.length for episode in episodes),
            "unready": not batch and health.expecting,
            "interrupted": bool(self.interrupt),
            "seconds": self.tracker.now() if self.ranks.rank == 0 else 0,
            "alive": health.alive,
            "replaced": health.replaced,
            "dropped": health.dropped_frames,
            "frozen": len(health.frozen),
        }
        totals: Counter[str] = Counter(dict(zip(mine, self.ranks.total(*mine.values()), strict=True)))
        frozen = [entry for part in self.ranks.gather(health.frozen) for entry in part] if totals["frozen"] else []
        self._health = Health(alive=int(totals["alive"]), frozen=frozen)
        self.counters.seconds = totals["seconds"]
        self.counters.replaced = self._before.replaced + int(totals["replaced"])
        self.counters.dropped_frames = self._before.dropped_frames + int(totals["dropped"])
        return totals

    def _is_staffed(self) -> bool:
        topology, alive = self.config.topology, self._health.alive
        if alive >= topology.min_collectors:
            self._staffed_at = self.counters.seconds
            return True
        if self.counters.seconds - self._staffed_at > topology.patience_s:
            self._save()
            raise RunError(
                f"For {topology.patience_s:g} s (topology.patience_s) there have been {alive} collectors, and the run "
                f"needs {topology.min_collectors}. Their logs may say why. The run is saved, and can be resumed."
            )
        return False

    def _learn(self, batch: list[Fragment], totals: Counter[str]) -> None:
        counters, learner, before = self.counters, self.learner, self.counters.frames
        lag = max((counters.version - fragment.version for fragment in batch), default=0)
        updates = learner.updates
        with self.tracker.spending("learning"), torch.no_grad():
            self._metrics = learner.update(batch or [Fragment.blank(learner.spaces)], self.config.progress(before))
        if source := learner.divergence():
            raise RunError(
                f"Training diverged after {before} frames, with NaN or infinity first in {source}. No checkpoint "
                "holds those weights. Try a lower algorithm.lr, algorithm.max_grad_norm=0.5, or smaller rewards."
            )
        self.tracker.count_batch(totals, lag, learned=learner.updates > updates)
        self._publish()
        self._call_back(batch, learned=learner.updates > updates)
        self._record(before)

    def _call_back(self, batch: list[Fragment], learned: bool) -> None:
        if (callbacks := self.recorder.callbacks).want_episodes:
            parts = self.ranks.gather([vars(episode) for fragment in batch for episode in fragment.episodes])
            callbacks.episodes_ended([Episode(**fields) for part in parts for fields in part])
        if learned:
            callbacks.call("on_update", self.counters.frames, dict(self._metrics))

    def _publish(self) -> None:
        counters, length = self.counters, self.config.algorithm.rollout_length
        request = CollectRequest(
            counters.version, length, self.learner.warming_up, self.config.progress(counters.frames)
        )
        self.source.publish(self.learner.weights(), request)

    def _record(self, before: int) -> None:
        config, counters = self.config, self.counters
        evaluation = self._evaluate_if_due(before)
        overdue = counters.seconds - self._saved_at >= (config.checkpoint.every_seconds or math.inf)
        frames, seconds = self.tracker.since_row()
        if evaluation or seconds >= ROW_S or frames >= max(FEWEST_FRAMES_A_ROW, (config.stop.frames or 0) / ROWS_A_RUN):
            self._write_row(evaluation)
        if overdue or self._has_passed(config.checkpoint.every_frames, before):
            self._save()

    def _has_passed(self, every: int | None, before: int) -> bool:
        return every is not None and self.counters.frames // every > before // every

    def _evaluate_if_due(self, before: int) -> dict[str, float]:
        if not self._has_passed(self.config.eval.every_frames, before):
            return {}
        if self.recorder.has_died:  # perhaps in an evaluation, whose envs are in this process
            self._save()
        evaluation = self.recorder.evaluate(lambda: bool(self.interrupt))
        self.counters.eval_return = evaluation.get("eval/return", self.counters.eval_return)
        return evaluation

    def _write_row(self, extra: dict[str, float]) -> None:
        source = {"collectors": self._health.alive, "dropped_frames": self.counters.dropped_frames}
        self.recorder.write_row({**source, **self._metrics, **extra})
        self._metrics = {}

    def _save(self) -> None:
        """The row comes first, so that the curve has no gap before a checkpoint."""
        if self.tracker.since_row()[0]:
            self._write_row({})
        self.recorder.checkpoint()
        self._saved_at = self.counters.seconds

    def _is_done(self) -> bool:
        stop, counters = self.config.stop, self.counters
        limits = [(getattr(stop, key), getattr(counters, key)) for key in vars(stop)]
        return self.goal_is_met or any(
            limit is not None and value is not None and value >= limit for limit, value in limits
        )

    def _finish(self) -> Result:
        self.recorder.report_progress(self._health, "finishing", force=True)  # so that no collector is replaced now
        self.source.close(final=True)
        self._save()
        if not (evaluation := self.recorder.evaluate(lambda: bool(self.interrupt), final=True)):
            return self._end("interrupted")
        self._write_row(evaluation)
        return self._end("finished", evaluation["eval/final_return"])

    def _end(self, status: str, eval_return: float | None = None) -> Result:
        self._save()
        self.recorder.save_policy()
        if fault := next(filter(None, self.ranks.gather(self.interrupt.fault)), None):
            raise RunError(fault)
        self.recorder.report_progress(self._health, status, force=True)
        return self.recorder.result(status, eval_return)
