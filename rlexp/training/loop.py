"""The one training loop: take a batch from the source, update, publish, record.

Every decision is made from numbers that all ranks have agreed on, so they make the same collective calls in the
same order whatever data each one has.
"""

import dataclasses
import re
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import torch

from rlexp.algorithms.learner import Learner
from rlexp.collect.collector import CollectRequest
from rlexp.collect.sources import Health, Source
from rlexp.config.schema import Config, StopConfig
from rlexp.core.arrays import as_arrays
from rlexp.core.episode import SUCCESS, Episode
from rlexp.core.errors import EnvHungError, RunError
from rlexp.core.fragment import Fragment
from rlexp.run.result import Result
from rlexp.system import watchdog
from rlexp.system.phase import Phase
from rlexp.system.signals import Interrupt
from rlexp.training.callbacks import Callbacks
from rlexp.training.checkpointing import Checkpointer
from rlexp.training.curriculum import Curriculum
from rlexp.training.evaluation import Evaluator, Score
from rlexp.training.reporting import Reporter

PAUSE = "pause"
ROW_S = 10.0
ROWS_A_RUN, FEWEST_FRAMES_A_ROW = 1000, 500
BATCHES_TO_JUDGE_DROPS = 100
# A learner's metric of such a name is logged under `algorithm/`.
OWN_METRICS = re.compile(
    r"frames|seconds|episodes|updates|collectors|dropped_frames|policy_lag"
    r"|train/(return|length)|perf/fps|eval/(final_)?return|(time|share)/.*"
)


def limit_reached(stop: StopConfig, evaluator: Evaluator, learner: Learner, pause_at: int | None) -> str | None:
    """The usual stop rule: the key of a limit under `stop` that has been reached, if there is one."""
    reached = {**vars(evaluator.counters), "eval_return": evaluator.latest_return(), "updates": learner.updates}
    limits = [key for key, limit in vars(stop).items() if None not in (limit, reached[key]) and reached[key] >= limit]
    if limits:
        return f"stop.{limits[-1]}"
    return PAUSE if pause_at is not None and evaluator.counters.frames >= pause_at else None


@dataclass
class Loop:
    config: Config
    learner: Learner
    source: Source
    evaluator: Evaluator
    stop_reason: Callable[[], str | None]
    reporter: Reporter
    checkpointer: Checkpointer
    callbacks: Callbacks
    interrupt: Interrupt

    def __post_init__(self) -> None:
        self.tracker = self.reporter.tracker
        self.counters = self.evaluator.counters
        self.ranks = self.learner.ranks
        self._at_start = dataclasses.replace(self.counters)  # the source counts from 0 at each start
        self._health = Health()
        self._staffed_at = self.counters.seconds
        self._batch: list[Fragment] = []
        self._metrics: dict[str, float] = {}  # the learner's, until a row takes them
        self._source_metrics = self.source.metrics()  # as of the last row
        self._is_evaluating = False
        self._curriculum = Curriculum(self.config, self.counters, self.callbacks, self.ranks)
        self._publish()

    def run(self) -> Result:
        self.reporter.report_progress(self._health, Phase.WAITING_FOR_COLLECTORS, force=True)
        while not (reason := self.stop_reason()):
            if not self.step():
                return self._end(Phase.INTERRUPTED)
        return self._finish(reason)

    def step(self) -> bool:
        """Learn from one batch, or wait a moment for it, and then do whatever is due. False if the run must stop."""
        updates = self.learner.updates
        if not self._batch:
            with self.tracker.spending("collecting"):
                self._batch = self.source.collect()
        with self.tracker.spending("waiting"):
            totals = self._sum_over_ranks(self._batch)
        self._take_reported_episodes()
        if totals["interrupted"]:
            return False
        staffed = self._has_enough_collectors()
        if staffed and totals["frames"] and not totals["unready"]:
            self._learn(self._batch, totals)
            self._batch = []
        elif not (staffed and totals["unready"]):  # no rank has anything to block on
            with self.tracker.spending("collecting"):
                time.sleep(0.02)
        self._record()
        phase = self._health.phase if staffed else Phase.WAITING_FOR_COLLECTORS
        self.reporter.report_progress(self._health, phase, force=self.learner.updates > updates == 0)
        return True

    def _sum_over_ranks(self, batch: list[Fragment]) -> Counter[str]:
        """Add up each rank's batch and health in one collective call. All ranks use rank 0's clock."""
        health = self.source.health()
        episodes = [episode for fragment in batch for episode in fragment.episodes]
        mine = {
            "frames": sum(fragment.frames for fragment in batch),
            "episodes": len(episodes),
            "return": sum(episode.total_reward for episode in episodes),
            "length": sum(episode.length for episode in episodes),
            "judged": sum(SUCCESS in episode.info for episode in episodes),
            "unready": not batch and health.expecting,
            "interrupted": bool(self.interrupt),
            "seconds": self.tracker.now() if self.ranks.rank == 0 else 0,
            "alive": health.alive,
            "replaced": health.replaced,
            "dropped": health.dropped_frames,
            "frozen": len(health.frozen),
            "env_steps": health.env_steps,
        }
        totals: Counter[str] = Counter(dict(zip(mine, self.ranks.total(*mine.values()), strict=True)))
        frozen = [entry for part in self.ranks.gather(health.frozen) for entry in part] if totals["frozen"] else []
        self._health = Health(
            int(totals["alive"]), frozen=frozen, env_steps=int(totals["env_steps"]), phase=health.phase
        )
        self.counters.seconds = totals["seconds"]
        self.counters.replaced = self._at_start.replaced + int(totals["replaced"])
        self.counters.dropped_frames = self._at_start.dropped_frames + int(totals["dropped"])
        return totals

    def _has_enough_collectors(self) -> bool:
        topology = self.config.topology
        alive = self._health.alive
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
        counters = self.counters
        learner = self.learner
        updates = self.learner.updates
        lag = max((counters.version - fragment.version for fragment in batch), default=0)
        with self.tracker.spending("learning"), torch.no_grad():
            fragments = batch or [learner.blank_fragment()]
            self._metrics = learner.paced_update(fragments, self.config.progress(counters.frames))
        if place := learner.divergence():
            raise RunError(
                f"Training diverged after {counters.frames} frames, with NaN or infinity first in {place}. "
                "No checkpoint holds those weights. Try a lower algorithm.lr, algorithm.max_grad_norm=0.5, or "
                "smaller rewards."
            )
        # Collector jobs work side by side, so the slowest is what the learner waits for.
        times = [fragment.seconds.tolist() for fragment in batch] or [[0.0, 0.0]]
        env_s, acting_s = max(times, key=sum) if self.config.topology.remote else map(sum, zip(*times, strict=True))
        self.tracker.explain_collecting(env_s, acting_s)
        self.tracker.count_batch(totals, lag, learned=learner.updates > updates)
        self._publish()
        if self.config.has_simulator:
            for logs in (each for own in self.ranks.gather([fragment.logs for fragment in batch]) for each in own):
                self.tracker.count_logs(logs)
        if self.callbacks.want_episodes or totals["judged"]:
            parts = self.ranks.gather([vars(episode) for fragment in batch for episode in fragment.episodes])
            self.callbacks.episodes_ended([Episode(**fields) for part in parts for fields in part])
        if learner.updates > updates:
            self.callbacks.call("on_update", counters.frames, dict(self._metrics))

    def _publish(self) -> None:
        length = self.config.algorithm.rollout_length
        progress = self.config.progress(self.counters.frames)
        request = CollectRequest(
            self.counters.version, length, self.learner.warming_up, progress, self._curriculum.values()
        )
        self.source.publish(as_arrays(self.learner.weights()), request)
        self._take_reported_episodes()

    def _take_reported_episodes(self) -> None:
        if episodes := self.source.take_episodes():
            self.callbacks.episodes_ended(episodes)
            self.evaluator.observe(episodes)
            for episode in episodes:
                if episode.training_enabled:
                    self.tracker.count_episodes(1, episode.total_reward, episode.length)

    def _record(self) -> None:
        """Evaluate, write a row of metrics and save a checkpoint, each if it is due."""
        score = None
        if self.evaluator.is_due():
            if self.evaluator.can_crash and self.checkpointer.has_died_before:
                self._save()
            if score := self._evaluate(final=False):
                self._note_score(score)
            if self.evaluator.can_crash:
                self.reporter.warn_of_slow_evaluation()
        frames, seconds = self.tracker.since_row()
        enough_frames = frames >= max(FEWEST_FRAMES_A_ROW, (self.config.planned_frames or 0) / ROWS_A_RUN)
        if score or enough_frames or (seconds >= ROW_S and (frames or self.source.metrics() != self._source_metrics)):
            self._write_row(score.metrics if score else {})
            self.reporter.warn_if_not_learning(self.config)
        if self.checkpointer.is_due():
            self._save()

    def _note_score(self, score: Score) -> None:
        goal = self.config.stop.eval_return
        if goal is None or "first_steps" not in score.basis or score.value is None or score.value < goal:
            self.counters.eval_return = score.value
            return
        self.interrupt.halt(
            f"The first {score.horizon:,} steps of the evaluation's episodes reach stop.eval_return, but no episode "
            f"has ended yet. If that is the score that you mean, resume with eval.max_steps={score.horizon}. If "
            "episodes are longer, set eval.max_steps above their length."
        )

    def _evaluate(self, final: bool) -> Score | None:
        if not final:
            self.reporter.report_progress(self._health, Phase.EVALUATING)
        with self.tracker.spending("evaluating"):
            self._is_evaluating = True
            score = self.evaluator.evaluate(final)
            self._is_evaluating = False
            if score:
                self.checkpointer.keep_if_best(score, final)
        return score

    def _write_row(self, evaluation: dict[str, float]) -> None:
        self._source_metrics = self.source.metrics()
        row = {"collectors": self._health.alive, "dropped_frames": self.counters.dropped_frames, **self._source_metrics}
        row |= evaluation | self._curriculum.metrics() | self.callbacks.take_metrics()
        row |= {f"algorithm/{key}" if OWN_METRICS.fullmatch(key) else key: x for key, x in self._metrics.items()}
        self._curriculum.consult(self.reporter.write_row(row))
        self._metrics = {}
        if self.counters.version >= BATCHES_TO_JUDGE_DROPS:
            self._warn_of_drops()

    def _warn_of_drops(self) -> None:
        self.reporter.warn_of_drops(self._source_metrics.get("gateway/dropped_unused", 0), self.source.drop_advice)

    def _save(self) -> None:
        if self.tracker.since_row()[0]:  # write a row first, so that the curve has no gap before a checkpoint
            self._write_row({})
        if folder := self.checkpointer.save():
            self.callbacks.call("on_checkpoint", folder)

    def _finish(self, reason: str) -> Result:
        self.reporter.report_progress(self._health, Phase.FINISHING, force=True)  # so that no collector is replaced now
        self.source.close(final=True)
        self._take_reported_episodes()
        self._save()
        with self.tracker.spending("evaluating"):
            self.evaluator.wait()
        if self.evaluator.is_due():
            self._record()
        if (score := self._evaluate(final=True)) is None:
            return self._end(Phase.INTERRUPTED)
        if is_paused := reason == PAUSE:  # the run may go on, so this is an evaluation like any other
            score = score._replace(metrics={key.replace("final_", ""): x for key, x in score.metrics.items()})
            self.checkpointer.keep_if_best(score, final=False)
        self._write_row(score.metrics)
        self._warn_of_drops()
        if not is_paused:
            self.reporter.warn_if_not_learning(self.config, is_over=True)
        result = self._end(Phase.FINISHED)
        result.status = "paused" if is_paused else result.status
        result.stop_reason = reason
        result.eval_horizon = score.horizon
        result.eval_basis = dict(score.basis)
        result.objective = score.value
        result.objective_source = score.source
        result.eval_return = None if score.source == "recent_training" else score.value
        return result

    def end_from_another_thread(self) -> None:
        """Save the run while the main thread is stuck in an env. The interrupt must have been halted."""
        if self.ranks.size == 1 or not self._is_evaluating:  # otherwise the other ranks wait for an evaluation
            self._sum_over_ranks([])
            self._end(Phase.INTERRUPTED)

    def _end(self, phase: Phase) -> Result:
        self._save()
        self.checkpointer.save_final_policy()
        if fault := next(filter(None, self.ranks.gather(self.interrupt.fault)), None):
            raise (EnvHungError if any(self.ranks.gather(watchdog.has_hung())) else RunError)(fault)
        self.reporter.report_progress(self._health, phase, force=True)
        return self.reporter.result(phase.value)
