"""What every format of dataset offers, and the checks that they share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rlexp.config.env_schema import NoEnvConfig
from rlexp.core.columns import Arrays
from rlexp.core.errors import ConfigError
from rlexp.core.masks import MASK
from rlexp.core.spaces import Spaces

ROUNDING = 1e-4  # of an action's reach


class Dataset(ABC):
    steps: int
    bytes_to_read = 0
    """Memory that reading takes, beside that for the steps which are kept."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def spaces(self, masked: bool = False) -> Spaces:
        """Its own."""

    def spaces_for(self, config: NoEnvConfig) -> Spaces:
        """Those of a run with no env."""
        spaces = self._spaces_as_configured(config)
        spaces.fit_actions(config.action_scale)
        return spaces

    @abstractmethod
    def _spaces_as_configured(self, config: NoEnvConfig) -> Spaces: ...

    @abstractmethod
    def some_observations(self) -> Iterator[tuple[Any, int]]:
        """Batches as they were recorded, each with its number of rows."""

    @abstractmethod
    def check_fit(self, spaces: Spaces) -> None:
        """Refuse an env whose spaces are not the dataset's."""

    @abstractmethod
    def _pieces(self, spaces: Spaces) -> Iterator[Arrays]:
        """Each value is [T, ...]."""

    def pieces(self, spaces: Spaces, clips: bool = False) -> Iterator[Arrays]:
        """All steps in order, as `Fragment.transition_arrays` has them for one env: each value is [T, 1, ...].

        `clips` is the value of `demo_clip`.
        """
        self.check_fit(spaces)
        count = 0
        with self.reading():
            for steps in self._pieces(spaces):
                self._check_values(steps, spaces)
                self._keep_within_bounds(steps["action"], spaces, clips)
                count += int(steps["valid"].sum())
                yield {key: value[:, None] for key, value in steps.items()}
        if not count:
            raise self.refusal("holds no whole step")

    def refusal(self, what: str) -> ConfigError:
        return ConfigError(f"The dataset {self.path} {what}.")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """The libraries that read these files raise errors of every kind on a damaged one."""
        try:
            yield
        except (ConfigError, MemoryError):
            raise
        except Exception as error:
            raise self.refusal(f"is damaged, or cannot be read: {type(error).__name__}: {error}") from error

    def _check_values(self, steps: Arrays, spaces: Spaces) -> None:
        if len({len(each) for each in steps.values()}) > 1:
            raise self.refusal("is damaged: an episode's arrays differ in length")
        floats = {key: spaces.layout.floats_of(steps[key]) for key in ("observation", "next_observation")}
        for key, values in (floats | {"action": steps["action"], "reward": steps["reward"]}).items():
            if not np.isfinite(values).all():
                raise self.refusal(f"has NaN or infinity among its {key.removeprefix('next_')}s")
        if not spaces.holds_actions(steps["action"], False, steps.get(MASK)):
            raise self.refusal(f"has an action that is outside {spaces.action}, or that its mask forbids")
        steps["action"] = steps["action"].astype(spaces.blank_actions(0).dtype)

    def _keep_within_bounds(self, actions: np.ndarray, spaces: Spaces, clips: bool) -> None:
        """Some libraries record an action before they clip it. But it may as well be in another unit."""
        if not spaces.reals:
            return
        middle, reach, *bounds = spaces.scaling()
        reals = actions[:, -spaces.reals :]
        within = reals.clip(*((each - middle) / np.where(reach, reach, 1.0) for each in bounds))
        if not clips and (outside := abs(reals - within) > ROUNDING).any():
            raise self.refusal(
                f"has an action of {(middle + reach * reals)[outside][0]:g}, outside the run's {spaces.action}. If it "
                "was recorded before it was clipped, say demo_clip=true. If it is in other units, convert it"
            )
        reals[:] = within

    def with_endings(self, steps: Arrays, terminated: Any, truncated: Any) -> Arrays:
        flags = [np.asarray(each).reshape(-1) for each in (terminated, truncated)]
        for name, values in zip(("terminals", "timeouts"), flags, strict=True):
            if (odd := (values != 0) & (values != 1)).any():
                raise self.refusal(
                    f"has {values[odd][0]:g} among its {name}, which must be true or false. If an empty cell means "
                    "false, fill it with 0"
                )
        terminated, truncated = (each.astype(bool) for each in flags)
        endings = {"terminated": terminated, "done": terminated | truncated}
        return {"valid": np.ones(len(terminated), bool), **steps, **endings}
