"""The end of a search: its best few and the untuned setting train on seeds that chose nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from rlexp.analysis.statistics import iqm_with_failures
from rlexp.core.seeds import derive_seed
from rlexp.launch.fan_out import launch
from rlexp.launch.point import Point
from rlexp.launch.run_queue import RunQueue
from rlexp.run.result import Result
from rlexp.search.halving import best_first
from rlexp.search.journal import UNTUNED, Journal
from rlexp.search.trials import MakePoint


@dataclass
class Finalist:
    name: str
    overrides: list[str]
    runs: Sequence[tuple[Point, Result]]

    @property
    def merit(self) -> float:
        """As in a report: the interquartile mean, with each failed seed counted as the worst."""
        return iqm_with_failures([result.objective for _, result in self.runs])


def choose_finalists(journal: Journal, most: int, make_point: MakePoint) -> None:
    """Those of an earlier, smaller search in the folder stay, so more trials never lose the best setting."""

    def setting(overrides: list[str]) -> object:
        return make_point(overrides, 0, journal.home.path).config

    journal.finalists.setdefault(UNTUNED, [])
    known = [setting(overrides) for overrides in journal.finalists.values()]
    chosen: list[object] = []
    for trial in best_first(journal.trials):
        if len(chosen) == most:
            break
        if (own := setting(trial.overrides)) not in chosen:
            chosen.append(own)
            journal.finalists |= {} if own in known else {f"trial_{trial.number}": trial.overrides}
    journal.write()


def train_finalists(journal: Journal, make_point: MakePoint, queue: RunQueue) -> list[Finalist]:
    """The best first. All get the same seeds, and the untuned setting wins a tie."""
    seeds = [derive_seed(journal.setting["seed"], "final", number) % 2**31 for number in range(journal.seeds)]
    points = {
        name: [make_point(overrides, seed, journal.final_folder(name, i)) for i, seed in enumerate(seeds)]
        for name, overrides in journal.finalists.items()
    }
    results = iter(launch([point for each in points.values() for point in each], queue, resuming=True))
    finalists = [
        Finalist(name, journal.finalists[name], [(point, next(results)) for point in own])
        for name, own in points.items()
    ]
    return sorted(finalists, key=lambda each: each.merit, reverse=True)
