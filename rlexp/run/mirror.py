"""A copy of a run's record for some viewer. The run directory stays the truth."""

from collections.abc import Mapping
from pathlib import Path

from rlexp.run.result import Result


class Mirror:
    """This base class copies nothing."""

    def catch_up(self) -> None:
        """The learner has started, and `metrics.jsonl` has been cut back to its checkpoint."""

    def log(self, row: Mapping[str, float]) -> None:
        pass

    def log_checkpoint(self, folder: Path) -> None:
        pass

    def log_video(self, file: str, frames: int) -> None:
        pass

    def summarize(self, result: Result) -> None:
        pass

    def close(self) -> None:
        pass
