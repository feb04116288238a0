"""Population-based training, from Jaderberg et al. (2017), in rounds.

Each round puts the members through the queue. They pause at a multiple of `every_frames` and are evaluated. So
members need not run at the same time. Then each weak one takes a strong one's checkpoint, and settings near its own.

`evolution.json` holds every decision, and is written before any is carried out. Carrying one out can be repeated,
so a launch may be killed at any moment.
"""

import dataclasses
import math
import shutil
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from rlexp.core.errors import ConfigError, RunError, tells_of_full_disk
from rlexp.core.seeds import derive_seed
from rlexp.experiment.evolving_keys import evolving, with_values
from rlexp.launch.ensemble.members import record_ensemble
from rlexp.launch.point import Point
from rlexp.launch.run_queue import RunQueue
from rlexp.run.directory import RunDirectory
from rlexp.run.files import flush, read_json, write_json
from rlexp.run.locks import hold_lock
from rlexp.run.manifest import list_checkpoints, newest_sound
from rlexp.run.result import Result, read_result


class Population:
    def __init__(self, members: list[Point]) -> None:
        self.members = members
        config = members[0].config
        self.home = RunDirectory(members[0].run.path.parent)
        self._settings = config.ensemble.evolve
        self._ranges = evolving(config)
        self._seed = config.seed
        self._failed: set[int] = set()  # in this launch
        self._journal: dict[str, Any] = {"frames": 0, "initial": [], "lineage": [], "carried_out": 0}
        self._journal |= read_json(self.home.evolution)
        stored = self._journal["initial"] or [{} for _ in range(config.ensemble.members or 0)]
        if [point.run.member for point in members] != list(range(len(stored))):
            raise ConfigError(
                f"{self.home.path} is a population of {len(stored)}, whose members go on together. Resume that whole "
                "folder, or choose another run_dir."
            )
        self._journal["initial"] = [drawn | own for drawn, own in zip(self._spread(), stored, strict=True)]

    def _spread(self) -> list[dict[str, float]]:
        """Each setting has one member in each equal part of its range."""
        size = len(self.members)
        rng = np.random.default_rng(derive_seed(self._seed, "population"))
        places = {key: (rng.permutation(size) + rng.random(size)) / size for key in sorted(self._ranges)}
        return [{key: each.value(float(places[key][i])) for key, each in self._ranges.items()} for i in range(size)]

    def _params(self, member: int) -> dict[str, float]:
        params = dict(self._journal["initial"][member])
        for entry in self._journal["lineage"]:
            params |= entry["params"] if entry["member"] == member else {}
        return {key: params[key] for key in self._ranges}

    @property
    def _round_ends(self) -> int:
        every = self._settings.every_frames or 1
        return (self._journal["frames"] // every + 1) * every

    def due(self, finished: dict[Path, Result]) -> list[Point]:
        """The members that have yet to reach the end of this round, with their present settings."""
        points = []
        for number, point in enumerate(self._this_round()):
            if point.run.path not in finished and number not in self._failed and not point.reached():
                points.append(dataclasses.replace(point, config=with_values(point.config, self._params(number))))
        return points

    def _this_round(self) -> list[Point]:
        return [dataclasses.replace(point, until=self._round_ends) for point in self.members]

    def note_failures(self, results: dict[Path, Result]) -> None:
        statuses = [results[point.run.path].status if point.run.path in results else "" for point in self.members]
        self._failed |= {number for number, status in enumerate(statuses) if status == "failed"}

    def end_round(self) -> list[dict[str, Any]] | None:
        """Decide who takes over from whom, and carry that out. None if no member has another round to go."""
        paused = {number: point.reached() for number, point in enumerate(self._this_round())}
        if not (scores := {number: result.objective for number, result in paused.items() if result}):
            return None
        ranked = sorted(scores, key=lambda number: scores[number] or 0.0, reverse=True)
        count = min(math.ceil(self._settings.share * len(self.members)), (len(ranked) + len(self._failed)) // 2)
        strong = ranked[:count]
        # A member whose settings made it fail always gets others.
        weak = [
            number for number in [*ranked[::-1][: max(0, count - len(self._failed))], *sorted(self._failed)] if strong
        ]
        rng = np.random.default_rng(derive_seed(self._seed, "round", self._round_ends))
        entries = []
        for number in weak:
            parent = strong[rng.integers(len(strong))]
            moves = rng.uniform(-self._settings.step, self._settings.step, len(self._ranges)).tolist()
            moved = zip(self._ranges.items(), self._params(parent).values(), moves, strict=True)
            params = {key: each.value(each.place(value) + move) for (key, each), value, move in moved}
            entries.append({"frames": self._round_ends, "member": number, "parent": parent, "params": params})
        self._failed -= set(weak)
        self._journal |= {"frames": self._round_ends, "lineage": self._journal["lineage"] + entries}
        self.carry_out()
        return entries

    def carry_out(self) -> None:
        """No member runs until this is done, and no parent is also a child. So repeating it copies the same files."""
        write_json(self.home.evolution, self._journal)
        for entry in self._journal["lineage"][self._journal["carried_out"] :]:
            _take_over(self.members[entry["member"]].run, self.members[entry["parent"]].run)
        self._journal["carried_out"] = len(self._journal["lineage"])
        write_json(self.home.evolution, self._journal)


def _take_over(child: RunDirectory, parent: RunDirectory) -> None:
    """The whole checkpoint: networks, optimisers, normalisers and replay."""
    if (source := newest_sound(list_checkpoints(parent.checkpoints))) is None:
        raise RunError(f"{parent.path} has no sound checkpoint for {child.path.name} to take over.")
    draft = child.checkpoints / f".{source.name}.draft"
    shutil.rmtree(draft, ignore_errors=True)
    try:
        draft.mkdir(parents=True)
        for file in source.iterdir():
            flush(Path(shutil.copyfile(file, draft / file.name)))
    except OSError as error:
        shutil.rmtree(draft, ignore_errors=True)
        raise RunError(
            f"Could not copy {source} to {child.path.name}: {error.strerror}. Nothing is lost, and `rlexp resume` "
            "carries on."
        ) from error
    for folder in list_checkpoints(child.checkpoints):
        shutil.rmtree(folder)
    draft.rename(child.checkpoints / source.name)
    flush(child.checkpoints)
    child.policy.unlink(missing_ok=True)


def evolve(points: list[Point], finished: dict[Path, Result], queue: RunQueue) -> list[Result]:
    """Run populations to their end, or until the queue is interrupted."""
    by_folder = defaultdict(list)
    for point in points:
        by_folder[point.run.path.parent].append(point)
    populations = [Population(members) for members in by_folder.values()]
    finished = dict(finished)
    if points[0].config.launcher.dry_run:
        return list(queue.run([point for each in populations for point in each.due(finished)]).values())
    with ExitStack() as locks:
        for each in populations:
            each.home.path.mkdir(parents=True, exist_ok=True)
            locks.enter_context(hold_lock(each.home.path / ".evolution.lock", each.home.busy_message()))
        results = _rounds(populations, finished, queue)
    for point in points:
        result = results.get(point.run.path) or read_result(point.run) or Result(point.run.path, "paused")
        results[point.run.path] = (
            dataclasses.replace(result, status="interrupted") if result.status == "paused" else result
        )
    return [results[point.run.path] for point in points]


def _rounds(populations: list[Population], finished: dict[Path, Result], queue: RunQueue) -> dict[Path, Result]:
    results: dict[Path, Result] = {}
    while populations and not queue.interrupt:
        for each in populations:
            each.carry_out()
        running = [point for each in populations for point in each.due(finished)]
        results = queue.run(running)
        finished |= {path: result for path, result in results.items() if result.status == "finished"}
        is_cancelled = any(point.run.was_cancelled() for point in running)
        # A full disk says nothing of a member's settings. After `resume`, each goes on from its own checkpoint.
        if any(result.status == "failed" and tells_of_full_disk(result.error or "") for result in results.values()):
            break
        if is_cancelled or any(result.status in ("interrupted", "submitted") for result in results.values()):
            break
        for each in list(populations):
            each.note_failures(results)
            if (entries := each.end_round()) is None:
                populations.remove(each)
            for entry in entries or ():
                settings = " ".join(f"{key}={value:.3g}" for key, value in entry["params"].items())
                child = each.members[entry["member"]].label
                news = f"{child} takes over from member_{entry['parent']}, with {settings}"
                queue.display.say(f"At {entry['frames']:,}: {news}")
            record_ensemble(each.home.path)
    return results
