"""A search's trials: it feeds the queue with new ones, and with more frames of the better ones."""

import dataclasses
import statistics
from collections.abc import Callable, Mapping
from pathlib import Path

from rlexp.core.errors import ConfigError, RunError, tells_of_full_disk
from rlexp.core.formatting import number
from rlexp.core.hiding import hide
from rlexp.core.seeds import derive_seed
from rlexp.launch.checks import Probed, check_points
from rlexp.launch.point import Point
from rlexp.launch.resume import prepare_resume
from rlexp.launch.run_queue import RunQueue
from rlexp.run.directory import RunDirectory
from rlexp.run.result import Result, read_result
from rlexp.search.halving import Trial, to_promote
from rlexp.search.journal import Journal
from rlexp.search.ranges import Range
from rlexp.search.sampling import propose

MakePoint = Callable[[list[str], int, Path], Point]
"""From overrides, a seed and a folder."""

HOPELESS = 8  # if so many trials fail before any has a score, the settings are not the cause


@dataclasses.dataclass
class Trials:
    journal: Journal
    ranges: Mapping[str, Range]
    sampler: str
    make_point: MakePoint
    queue: RunQueue
    slots: int
    """How many train at a time."""
    probed: Probed

    def __post_init__(self) -> None:
        self._training: dict[Path, tuple[Trial, Point]] = {}
        self._left_open = [trial for trial in self.journal.trials if trial.is_open]
        self._is_stopped = False

    def run(self) -> bool:
        """Whether every trial has come to its end."""
        self._fill()
        for point, result in self.queue.results():
            trial, _ = self._training.pop(point.run.path)
            self._take(trial, result)
            self._is_stopped |= trial.is_open or point.run.was_cancelled()
            self._fill()
        if self._is_hopeless():
            self._give_up()
        return not (self._is_stopped or self.queue.interrupt)

    def _fill(self) -> None:
        while len(self._training) < self.slots and not (self._is_stopped or self.queue.interrupt):
            if self._is_hopeless() or not (trial := self._next()):
                break
            self._start(trial)
        self.queue.display.plan([point for _, point in self._training.values()], {})

    def _next(self) -> Trial | None:
        journal, trials = self.journal, self.journal.trials
        if self._left_open:
            return self._left_open.pop(0)
        if trial := to_promote(trials, len(journal.rungs), are_all_drawn=len(trials) >= journal.planned):
            trial.rung += 1
        elif len(trials) < journal.planned:
            seed = derive_seed(journal.setting["seed"], "sampler", len(trials))
            trials.append(trial := Trial(len(trials), propose(self.ranges, trials, self.sampler, seed)))
        else:
            return None
        journal.write()
        return trial

    def _start(self, trial: Trial) -> None:
        # Trials share a seed, so that they are compared on the same episodes. A setting that comes again gets another.
        repeats = sum(each.values == trial.values for each in self.journal.trials[: trial.number])
        seed = derive_seed(self.journal.setting["seed"], "trial", repeats) % 2**31
        folder = self.journal.trial_folder(trial)
        try:
            point = self.make_point(trial.overrides, seed, folder)
            point.until = self.journal.rungs[trial.rung]
            if not (result := _stored_result(point) or prepare_resume(point, deliberate=True)):
                check_points([point], probed=self.probed)
        except ConfigError as error:
            if trial.scores:  # its settings have passed before
                raise
            return self._take(trial, Result(folder, "failed", error=f"These settings do not go together: {error}"))
        if result:
            return self._take(trial, result)
        self._training[point.run.path] = trial, point
        self.queue.put([point])

    def _take(self, trial: Trial, result: Result) -> None:
        """A trial that was interrupted, or has met a full disk, stays open."""
        if result.status in ("paused", "finished") and result.objective is not None:
            returns = result.returns
            trial.scores.append([result.objective, statistics.fmean(returns) if returns else result.objective])
            news = f"return {number(result.objective)} at {result.frames:,}"
        elif result.status in ("paused", "finished") or _has_failed_by_itself(result):
            trial.error = hide(result.error or "Its evaluation gave no return.")
            news = f"failed: {trial.error.strip().splitlines()[-1]}"
        else:
            if result.error:
                self.queue.display.say(f"Trial {trial.number}: {result.error}")
            return
        trial.frames = result.frames
        self.journal.write()
        settings = "" if trial.rung else f", with {' '.join(trial.overrides)}"
        self.queue.display.say(f"{self._progress()} Trial {trial.number}{settings}: {news}")

    def _progress(self) -> str:
        """How many trials have reached each rung."""
        trials = self.journal.trials
        first = sum(bool(trial.scores or trial.error) for trial in trials)
        higher = [sum(len(trial.scores) > rung for trial in trials) for rung in range(1, len(self.journal.rungs))]
        return f"[{' > '.join([f'{first}/{self.journal.planned}', *map(str, higher)])}]"

    def _is_hopeless(self) -> bool:
        trials = self.journal.trials
        failed = sum(bool(trial.error) for trial in trials)
        return failed >= min(HOPELESS, self.journal.planned) and not any(trial.scores for trial in trials)

    def _give_up(self) -> None:
        """The trials are opened again, for when the cause has been mended."""
        error = next(trial.error for trial in self.journal.trials if trial.error)
        for trial in self.journal.trials:
            trial.error = None
            run = RunDirectory(self.journal.trial_folder(trial))
            for file in (run.jobs, run.result):
                file.unlink(missing_ok=True)
        self.journal.write()
        raise RunError(f"Every trial so far has failed, so the search has stopped. The first said: {error}")


def _has_failed_by_itself(result: Result) -> bool:
    return result.status == "failed" and not tells_of_full_disk(result.error or "")


def _stored_result(point: Point) -> Result | None:
    """What the trial has reached while no search was listening."""
    result = read_result(point.run)
    is_over = result and (result.status == "finished" or _has_failed_by_itself(result))
    return result if is_over else point.reached()
