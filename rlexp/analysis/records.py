"""Reading runs for a report, and grouping those that differ only in their seed."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlexp.algorithms import ALGORITHMS, is_built_in
from rlexp.experiment.same_setting import INCIDENTAL, flat_config
from rlexp.run.directory import RunDirectory
from rlexp.run.metrics import read_series
from rlexp.run.migrations import migrate_spent
from rlexp.run.stored_spaces import has_masks

_NEVER = ("seed", "run_dir")
_KINDS = {
    "eval/return": "evaluation",
    "eval/final_return": "evaluation",
    "train/return": "training",
    "perf/fps": "speed",
}


@dataclass
class Record:
    run: RunDirectory
    status: dict[str, Any]
    """The same dict that `rlexp status --json` prints."""
    config: dict[str, Any]
    """The run's config, flattened to dotted keys."""
    series: dict[str, np.ndarray]
    """Rows of frames, seconds and a value."""
    spent: dict[str, float]
    by_policy: dict[str, float]
    """With several agents, each policy's final return."""

    @property
    def finished(self) -> bool:
        return self.status["status"] == "finished" and self.status["objective"] is not None

    @property
    def unit(self) -> str:
        return "updates" if self.config["topology.name"] == "offline" else "frames"

    def score(self) -> tuple[float, str] | None:
        """The run's objective, or else its latest return. The text says which, and is empty for a final evaluation."""
        if self.finished:
            is_training = self.status["objective_source"] == "recent_training"
            return self.status["objective"], "training" if is_training else ""
        for kind, note in (("evaluation", "so far"), ("training", "training so far")):
            if len(self.series[kind]) and self.status["status"] != "failed":
                return float(self.series[kind][-1, 2]), note
        return None


def _kind_of(key: str) -> str | None:
    if key.startswith(("train/return/", "eval/return/")):  # of one policy among several
        return key.replace("train/return", "training").replace("eval/return", "evaluation")
    return _KINDS.get(key)


def read_record(run: RunDirectory, status: dict[str, Any]) -> Record:
    (found, last) = read_series(run.metrics, _kind_of)
    config = flat_config(run.read_config())
    series = dict.fromkeys(_KINDS.values(), np.empty((0, 3))) | dict(sorted(found.items()))
    finals = {key.split("/", 2)[2]: value for key, value in last.items() if key.startswith("eval/final_return/")}
    spent = {key.removeprefix("time/"): value for key, value in last.items() if key.startswith("time/")}
    if config.get("schedule_frames") == config.get("stop.frames"):
        config["schedule_frames"] = None
    return Record(run, status, config, series, migrate_spent(spent), finals)


def group_by_setting(records: Sequence[Record]) -> dict[str, list[Record]]:
    """Group runs, and label each group with the overrides that set it apart. A single group gets the run's name."""
    _name_masks(records)
    swept = {each.partition("=")[0] for record in records for each in record.status["swept"]}
    keys = [
        key
        for key in dict.fromkeys(key for record in records for key in record.config)
        if key not in _NEVER and (key in swept or not INCIDENTAL.fullmatch(key)) and _tells_apart(key, records)
    ]
    groups = defaultdict(list)
    for record in records:
        overrides = [
            f"{key.removesuffix('.name')}={as_text(record.config[key])}" for key in keys if key in record.config
        ]
        groups[" ".join(overrides) or (str(records[0].config["name"]) if not keys else "defaults")].append(record)
    return _by_finalist(groups) or groups


def _by_finalist(groups: dict[str, list[Record]]) -> dict[str, list[Record]] | None:
    """The settings of one search go by its names for them, since they differ in many keys."""
    homes = {record.run.path.parent for records in groups.values() for record in records}
    searches = {home.parent.parent for home in homes}
    is_one_search = len(searches) == 1 and RunDirectory(searches.pop()).search.exists()
    if not is_one_search or len(homes) != len(groups):
        return None
    return {records[0].run.path.parent.name: records for records in groups.values()}


def _name_masks(records: Sequence[Record]) -> None:
    """Runs of earlier formats ignored masks that `auto` now uses. Where that makes a difference, show it."""
    found = [(record, record.run.stored_spaces()) for record in records if record.config["env.action_mask"] == "auto"]
    if len({has_masks(spaces) for _, spaces in found if spaces}) > 1:
        for record, spaces in found:
            record.config["env.action_mask"] = has_masks(spaces) if spaces else "auto"


def _tells_apart(key: str, records: Sequence[Record]) -> bool:
    """Whether `key` differs between runs. An algorithm's or a topology's key is compared only within that option."""
    option = f"{key.partition('.')[0]}.name" if key.startswith(("algorithm.", "topology.")) else key
    values = defaultdict(set)
    for record in records:
        # A run that lacks a key of a user's algorithm is from before that idea. One that lacks rlexp's is only older.
        if key in record.config or "kwargs" in key or option == key or not _is_rlexps(key):
            values[record.config.get(option) if option != key else None].add(as_text(record.config.get(key)))
    return any(len(each) > 1 for each in values.values())


def _is_rlexps(key: str) -> bool:
    group, _, name = key.partition(".")
    return group != "algorithm" or any(name in vars(cls()) for cls in ALGORITHMS.values() if is_built_in(cls))


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)
