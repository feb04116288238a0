"""Refusing a replay or a dataset that would outgrow the memory hours into a run."""

import math
from contextlib import suppress
from pathlib import Path

import psutil

from rlexp.algorithms.config import OffPolicy
from rlexp.config.schema import Config
from rlexp.core.errors import ConfigError
from rlexp.core.spaces import Spaces
from rlexp.datasets.dataset import Dataset

GB = 2**30
LEARNER_BYTES = 0.4 * GB  # Python, torch and small networks


def _learners_memory(config: Config) -> tuple[int, float, str]:
    """How many ranks share a machine, the memory that they have for steps, and how to get more."""
    if config.launcher.name == "local":
        ranks, memory, fix = config.topology.learners, float(memory_here()), "use a machine with more memory"
    else:  # with no mem_gb, only SLURM knows what the job will get
        ranks = min(config.topology.learners, config.launcher.learner.tasks_per_node)
        memory, fix = (config.launcher.learner.mem_gb or math.inf) * GB, "raise launcher.learner.mem_gb"
    return ranks, max(0, memory - ranks * LEARNER_BYTES), fix


def check_dataset_fits(config: Config, dataset: Dataset, spaces: Spaces) -> float:
    """Returns the memory that it takes from replay. Each rank holds all of it."""
    (ranks, room, fix), held = _learners_memory(config), dataset.steps * transition_bytes(spaces)
    if (needed := ranks * (held + dataset.bytes_to_read)) > room:
        raise dataset.refusal(
            f"has {dataset.steps:,} steps, which need at least {needed / GB:,.2f} GB, and the learner has "
            f"{room / GB:,.2f} GB for them. Use a part of it, or {fix}"
        )
    return ranks * held


def check_replay_fits(config: Config, spaces: Spaces, agents: int = 1, taken: float = 0) -> None:
    algorithm, learners = config.algorithm, config.topology.learners
    if not isinstance(algorithm, OffPolicy):
        return
    (ranks, room, fix), rows_a_frame = _learners_memory(config), agents * (1 + (algorithm.built_in("hindsight") or 0))
    # Memory is touched only as replay fills.
    held = min(algorithm.replay_capacity, rows_a_frame * (config.stop.frames or math.inf))
    states = 4 * algorithm.memory_size * (1 + (algorithm.memory == "lstm")) + 32 if algorithm.has_memory else 0
    each, room = (transition_bytes(spaces) + states) * ranks / learners, room - taken
    if held * each > room:
        raise ConfigError(
            f"A replay of {held:,} transitions needs at least {held * each / GB:,.2f} GB, and the learner has "
            f"{room / GB:,.2f} GB for it. Lower algorithm.replay_capacity below {int(room / each):,}, or {fix}."
        )


def transition_bytes(spaces: Spaces) -> int:
    """The memory for one transition. With images it is a lower bound, which assumes one new plane for each step."""
    layout, rest = spaces.layout, spaces.blank_actions(1).nbytes + 8
    rest += 2 * sum(column.zeros().nbytes for column in spaces.columns)
    if not layout.images:
        return 2 * 4 * layout.floats + rest
    planes = sum(part.size // part.shape[0] for part in layout.images)
    return planes + 4 * layout.floats + 2 * 8 * len(layout.pieces()) + rest


def memory_here() -> int:
    """The memory that this process may use: the machine's, or the limit of its container or job."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            root, name = Path("/sys/fs/cgroup", controllers), "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):  # no limit reads as `max`
                    limits.append(int((root / folder.relative_to("/") / name).read_text()))
    return min(limits)
