"""Asynchronous successive halving, from Li et al. (2020): which trial has earned more frames."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from rlexp.config.schema import Config

FACTOR = 3  # each rung has this many times the frames of the one below, for this share of its trials
FEWEST_BATCHES = 2


@dataclass
class Trial:
    number: int
    values: dict[str, str]
    """Each searched key, with its value as an override would give it."""
    rung: int = 0
    """The rung that it is training for, or has ended at."""
    scores: list[list[float]] = field(default_factory=list)
    """For each rung that it has reached: its evaluation, and then its mean return in training, which breaks ties."""
    frames: int = 0
    error: str | None = None

    @property
    def is_open(self) -> bool:
        return self.error is None and len(self.scores) <= self.rung

    @property
    def overrides(self) -> list[str]:
        return [f"{key}={value}" for key, value in self.values.items()]

    @property
    def standing(self) -> tuple[int, list[float]]:
        """Higher is better. A trial that has failed is below all others."""
        return (0, []) if self.error or not self.scores else (len(self.scores), self.scores[-1])


def rung_frames(config: Config, rungs: int) -> list[int]:
    """A rung is left out if it would end before the settings could have made a difference."""
    end = config.planned_frames
    assert end
    batch = 1 if config.is_offline else config.batch_frames
    least = max(FEWEST_BATCHES * batch, FEWEST_BATCHES * getattr(config.algorithm, "warmup_frames", 0))
    early = [end // FACTOR**below for below in range(rungs - 1, 0, -1)]
    return [frames for frames in early if frames >= least] + [end]


def to_promote(trials: Sequence[Trial], rungs: int, are_all_drawn: bool) -> Trial | None:
    """A trial that is among the best third on its rung, the highest rung first."""
    for rung in reversed(range(rungs - 1)):
        judged = [trial for trial in trials if len(trial.scores) > rung or (trial.error and trial.rung == rung)]
        is_complete = are_all_drawn and not any(trial.is_open and trial.rung <= rung for trial in trials)
        # Rounding up, once a rung is complete, brings a trial of the smallest search to the end.
        quota = math.ceil(len(judged) / FACTOR) if is_complete else len(judged) // FACTOR
        scored = [trial for trial in judged if len(trial.scores) > rung]
        for trial in sorted(scored, key=lambda each: each.scores[rung], reverse=True)[:quota]:
            if trial.rung == rung:
                return trial
    return None


def best_first(trials: Sequence[Trial]) -> list[Trial]:
    return sorted((trial for trial in trials if trial.standing[0]), key=lambda trial: trial.standing, reverse=True)
