"""The interface between the launcher and what runs its jobs: this machine, or SLURM."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from rlexp.config.schema import Config
from rlexp.launch.point import Point
from rlexp.launch.slurm.cluster import JobState
from rlexp.run.directory import RunDirectory

EVALUATOR = -1
"""The evaluator job is started, watched and replaced like a collector, under this index."""


def role_of(index: int) -> tuple[str, int]:
    return ("evaluator", 0) if index == EVALUATOR else ("collector", index)


def job_name(index: int) -> str:
    return "The evaluator" if index == EVALUATOR else f"Collector {index}"


def worker_indices(config: Config, rank: int = 0, ranks: int = 1) -> list[int]:
    """The collector and evaluator jobs of a run, or those that one rank starts under torchrun."""
    collectors = range(rank, config.topology.collectors, ranks) if config.topology.remote else ()
    return [*collectors, EVALUATOR] if config.has_evaluator_job and rank == 0 else [*collectors]


@dataclass
class Jobs:
    """The ids of a run's jobs."""

    learners: list[str] = field(default_factory=list)
    """One for each rank locally; on SLURM the ranks are tasks of one job."""
    collectors: dict[int, str] = field(default_factory=dict)
    cluster: str | None = None
    """SLURM's cluster, if it is not the default one."""
    ticket: str | None = None
    """The file by which packed jobs know the run."""

    def all(self) -> list[str]:
        return [*self.learners, *self.collectors.values()]


class Backend(ABC):
    poll_s: float
    """Seconds between the launcher's polls."""
    restarts_learners = False
    """Whether a learner that dies is started again with no help from the launcher."""
    cluster: str | None = None

    @abstractmethod
    def start_learner(self, point: Point, again: bool = False) -> list[str]: ...

    @abstractmethod
    def start_collectors(self, point: Point, indices: Sequence[int], learners: list[str]) -> dict[int, str]: ...

    @abstractmethod
    def record(self, run: RunDirectory, jobs: Jobs) -> None:
        """Note the run's jobs in its folder, for `status` and `cancel`."""

    @abstractmethod
    def states(self) -> dict[str, JobState]:
        """The jobs that have not ended."""

    @abstractmethod
    def stop(self, ids: Collection[str]) -> None:
        """Ask jobs to end; a learner checkpoints first. Safe to repeat."""

    @abstractmethod
    def kill(self, ids: Collection[str]) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """No more runs will come."""
