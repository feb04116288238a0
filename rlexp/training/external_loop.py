"""The training loop when simulators outside drive the episodes: it hears of returns, and cannot ask for any."""

import statistics
from collections import Counter

from rlexp.core.errors import RunError
from rlexp.core.fragment import Fragment
from rlexp.external.source import GatewayDispatcher
from rlexp.run.result import Result
from rlexp.training.loop import ROW_S, Loop

DROPS = ("dropped_stale", "dropped_abandoned", "dropped_lost", "dropped_unused")
COUNTS = ("accepted", *DROPS, "expired_episodes", "refused_requests", "slowed_requests")
QUIET_S = 3.0


class ExternalLoop(Loop):
    source: GatewayDispatcher

    def run(self) -> Result:
        self._unlogged: list[float] = []
        self._heard_at = self.counters.seconds
        self._has_heard = False
        self._open_episodes = 0
        self._ledger = self.counters.gateways = {**dict.fromkeys((*COUNTS, "queued"), 0), **self.counters.gateways}
        self._write_off("dropped_lost")  # what was on its way at the checkpoint
        return super().run()

    def _write_off(self, cause: str) -> None:
        self._ledger[cause] += self._ledger["queued"]
        self._ledger["queued"] = 0
        self.counters.dropped_frames = sum(self._ledger[each] for each in DROPS)

    def _agree(self, batch: list[Fragment]) -> Counter[str]:
        totals = super()._agree(batch)
        self._listen()
        patience_s, quiet_s = self.config.topology.patience_s, self.counters.seconds - self._heard_at
        if quiet_s > patience_s:
            self._save()
            raise RunError(
                f"No simulator has made a step for {patience_s:g} s (topology.patience_s). The run can be resumed."
            )
        if not batch and quiet_s < ROW_S and self.tracker.since_row()[1] >= ROW_S:
            self._write_row({})
        return totals

    def _publish(self) -> None:
        super()._publish()
        self._listen()

    def _phase(self, staffed: bool) -> str:
        quiet = not self._has_heard or self.counters.seconds - self._heard_at > QUIET_S
        return "waiting for simulators" if staffed and quiet else super()._phase(staffed)

    def _listen(self) -> None:
        news, counters, window = self.source.news(), self.counters, self.config.eval.episodes
        for name, count in news.counts.items():
            self._ledger[name] += count
        self._ledger["queued"], self._open_episodes = news.queued, news.open_episodes
        counters.dropped_frames = sum(self._ledger[each] for each in DROPS)
        if news.active:
            self._heard_at, self._has_heard = self.tracker.now(), True
        self.recorder.callbacks.episodes_ended(news.endings)
        training = [each.total_reward for each in news.endings if each.training_enabled]
        evaluation = [each.total_reward for each in news.endings if not each.training_enabled]
        length = sum(each.length for each in news.endings if each.training_enabled)
        self.tracker.count_episodes(len(training), sum(training), length)
        counters.recent_training = (counters.recent_training + training)[-window:]
        counters.recent_evaluation = (counters.recent_evaluation + evaluation)[-window:]
        self._unlogged += evaluation
        if len(self._unlogged) >= window:
            counters.eval_return = self._log_evaluation()
            self.recorder.consider_best(counters.eval_return, final=False)
        elif not counters.recent_evaluation and len(counters.recent_training) >= window:
            goal = self.config.stop.eval_return
            self.goal_is_met |= goal is not None and statistics.fmean(counters.recent_training) >= goal

    def _log_evaluation(self) -> float:
        returns, self._unlogged = self._unlogged, []
        mean = statistics.fmean(returns)
        self._write_row({"eval/return": mean, "eval/return_std": statistics.pstdev(returns)})
        return mean

    def _evaluate_if_due(self, before: int) -> dict[str, float]:
        return {}

    def _write_row(self, extra: dict[str, float]) -> None:
        ledger = {**self._ledger, "open_episodes": self._open_episodes}
        super()._write_row({**{f"gateway/{name}": count for name, count in ledger.items()}, **extra})

    def _finish(self) -> Result:
        counters = self.counters
        self.recorder.report_progress(self._health, "finishing", force=True)
        self.source.drain()
        self._listen()
        self.source.close(final=True)
        self._write_off("dropped_unused")
        if self._unlogged:
            self._log_evaluation()
        else:
            self._write_row({})
        recent = counters.recent_evaluation or counters.recent_training
        objective = statistics.fmean(recent) if recent else None
        result = self._end("finished", objective if counters.recent_evaluation else None)
        if objective is not None:
            result.objective = objective
            result.objective_source = "recent_evaluation" if counters.recent_evaluation else "recent_training"
            self.recorder.consider_best(objective, final=True)
        return result
