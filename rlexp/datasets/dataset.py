"""What every format of dataset offers, and the checks that they share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rlexp.core.columns import Arrays
from rlexp.core.errors import ConfigError
from rlexp.core.masks import MASK
from rlexp.core.spaces import Spaces


class Dataset(ABC):
    steps: int
    bytes_to_read = 0
    """Memory that reading takes, beside that for the steps which are kept."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def spaces(self, masked: bool = False) -> Spaces:
        """Its own, for a run with no env."""

    @abstractmethod
    def check_fit(self, spaces: Spaces) -> None:
        """Refuse an env whose spaces are not the dataset's."""

    @abstractmethod
    def _pieces(self, spaces: Spaces) -> Iterator[Arrays]:
        """Each value is [T, ...]."""

    def pieces(self, spaces: Spaces) -> Iterator[Arrays]:
        """All steps in order, as `Fragment.transition_arrays` has them for one env: each value is [T, 1, ...]."""
        self.check_fit(spaces)
        count = 0
        with self.reading():
            for steps in self._pieces(spaces):
                self._check_values(steps, spaces)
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


def policy_actions(spaces: Spaces, actions: Any, count: int) -> np.ndarray:
    """On the policy's scale. Some libraries record an action before they clip it, and the env got it clipped."""
    encoded = spaces.encode_actions(actions, count)
    if spaces.reals:
        middle, reach, *bounds = spaces.scaling()
        reals, ends = encoded[:, -spaces.reals :], [(each - middle) / np.where(reach, reach, 1.0) for each in bounds]
        reals[:] = np.where(np.isfinite(reals), reals.clip(*ends), reals)
    return encoded


def with_endings(steps: Arrays, terminated: Any, truncated: Any) -> Arrays:
    terminated, truncated = (np.asarray(each).reshape(-1).astype(bool) for each in (terminated, truncated))
    return {"valid": np.ones(len(terminated), bool), **steps, "terminated": terminated, "done": terminated | truncated}
