"""Refusing a replay that would outgrow the memory hours into a run."""

import math
from contextlib import suppress
from pathlib import Path

import psutil

from rlexp.algorithms.config import OffPolicy
from rlexp.config.schema import Config
from rlexp.core.errors import ConfigError
from rlexp.core.spaces import Spaces

GB = 2**30
LEARNER_BYTES = 0.4 * GB  # Python, torch and small networks


def check_replay_fits(config: Config, spaces: Spaces, agents: int = 1) -> None:
    algorithm, learners = config.algorithm, config.topology.learners
    if not isinstance(algorithm, OffPolicy):
        return
    if config.launcher.name == "local":
        ranks, memory, fix = learners, memory_here(), "use a machine with more memory"
    elif gigabytes := config.launcher.learner.mem_gb:
        ranks, memory = min(learners, config.launcher.learner.tasks_per_node), int(gigabytes * GB)
        fix = "raise launcher.learner.mem_gb"
    else:
        return  # only SLURM knows what the job will get
    held = min(
        algorithm.replay_capacity, agents * (config.stop.frames or math.inf)
    )  # memory is touched only as replay fills
    states = 4 * algorithm.memory_size * (1 + (algorithm.memory == "lstm")) + 32 if algorithm.has_memory else 0
    each, room = (transition_bytes(spaces) + states) * ranks / learners, max(0, memory - ranks * LEARNER_BYTES)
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
