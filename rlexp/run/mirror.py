"""A copy of a run's record for some viewer. The run directory stays the truth."""

from collections.abc import Mapping


class Mirror:
    """This base class copies nothing."""

    def catch_up(self) -> None:
        """The learner has started, and `metrics.jsonl` has been cut back to its checkpoint."""

    def log(self, row: Mapping[str, float]) -> None:
        pass

    def close(self, in_a_hurry: bool = False) -> None:
        """A run that has been signalled is `in_a_hurry`, since SLURM will soon kill it."""
