"""How a run ended."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlexp.core.hiding import hide
from rlexp.run.directory import RunDirectory
from rlexp.run.files import read_json, write_json
from rlexp.run.metrics import each_row


@dataclass
class Result:
    """The fields of `result.json`, and where it is."""

    run_dir: Path
    status: str
    """`finished`, `failed` or `interrupted`. With `launcher.wait=false`, `submitted`; in a dry run, `planned`.

    A member of a population is `paused` between rounds, and so is a trial that a search has not continued.
    """
    frames: int = 0
    episodes: int = 0
    updates: int = 0
    """Optimiser steps. Under `topology=offline`, `frames` counts them too."""
    eval_return: float | None = None
    """The final policy's mean return, on episodes that neither stopped the run nor chose the best policy."""
    seconds: float = 0.0
    fps: float | None = None
    """Frames a second, leaving out start-up, compiling and evaluation."""
    restarts: int = 0
    """Later starts of the learner, plus collectors and evaluation envs that were replaced while it ran."""
    error: str | None = None
    objective: float | None = None
    """What sweeps and reports compare: `eval_return`, unless outside simulators ran no evaluation episode."""
    objective_source: str | None = None
    """`final_evaluation`; with outside simulators, `recent_evaluation` or `recent_training`."""
    stop_reason: str | None = None
    """The key whose limit ended a finished run, such as `stop.frames`."""
    dropped_frames: int = 0
    """Frames that were collected, and never learned from."""
    eval_horizon: int | None = None
    """The steps at which episodes of the final evaluation were cut, if any was."""
    time_shares: dict[str, float] = field(default_factory=dict)
    eval_basis: dict[str, Any] = field(default_factory=dict)
    """What the final evaluation found that its score means: `first_steps`, `against` or `reward`. Often nothing."""

    @property
    def returns(self) -> list[float]:
        """The reward history: each `train/return` of the run's metrics."""
        return reward_history(RunDirectory(self.run_dir))


def reward_history(run: RunDirectory) -> list[float]:
    return [row["train/return"] for row in each_row(run.metrics) if "train/return" in row]


def write_result(result: Result) -> None:
    fields = dataclasses.asdict(result)
    run = RunDirectory(fields.pop("run_dir"))
    if result.error is None:
        del fields["error"]
    else:
        fields["error"] = hide(result.error)
    write_json(run.result, fields)


def write_unless_present(result: Result) -> Result:
    """For anyone but the learner, whose own result NFS may be hiding. Returns the one that stands."""
    run = RunDirectory(result.run_dir)
    try:
        run.result.touch(exist_ok=False)  # the server decides this, and no cache
    except FileExistsError:
        return read_result(run) or result
    write_result(result)
    return result


def read_result(run: RunDirectory) -> Result | None:
    fields = read_json(run.result)
    return Result(run.path, **fields) if fields else None


def unfinished_result(run: RunDirectory, status: str, error: str | None = None) -> Result:
    """Build a result from the run's last progress report, for a learner that could not write its own."""
    progress = read_json(run.progress)
    keys = "frames", "episodes", "updates", "seconds", "restarts", "dropped_frames", "time_shares"
    counts = {key: progress[key] for key in keys if key in progress}
    return Result(run.path, status, error=error, **counts)
