"""The interface between the launcher and what runs its jobs: this machine, or SLURM."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from rlexp.launch.point import Point
from rlexp.launch.slurm.commands import JobState


@dataclass
class Jobs:
    """The ids of a run's jobs."""

    learners: list[str] = field(default_factory=list)
    """One for each rank locally; on SLURM the ranks are tasks of one job."""
    collectors: dict[int, str] = field(default_factory=dict)

    def all(self) -> list[str]:
        return [*self.learners, *self.collectors.values()]


class Backend(ABC):
    poll_s: float
    """Seconds between the launcher's polls."""
    restarts_learners = False
    """Whether a learner that dies is started again with no help from the launcher."""

    @abstractmethod
    def start_learner(self, point: Point) -> list[str]: ...

    @abstractmethod
    def start_collectors(self, point: Point, indices: Sequence[int], learners: list[str]) -> dict[int, str]: ...

    @abstractmethod
    def states(self) -> dict[str, JobState]:
        """The jobs that have not ended."""

    @abstractmethod
    def stop(self, ids: Collection[str]) -> None:
        """Ask jobs to end; a learner checkpoints first. Safe to repeat."""

    @abstractmethod
    def kill(self, ids: Collection[str]) -> None: ...
