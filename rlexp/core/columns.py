"""Columns: what an env or a policy records about each step, beside the fields that every step has."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlexp.core.errors import ConfigError

Arrays = dict[str, np.ndarray]

# The names that rlexp itself uses in fragments, batches, replay and the gateway's messages.
RESERVED = {"observation", "action", "reward", "terminated", "truncated", "done", "valid", "version", "episode"}
RESERVED |= {"next_observation", "value", "next_value", "advantage", "target", "discount", "weight", "oldest", "place"}


@dataclass(frozen=True)
class Column:
    """A named value that reaches the loss unchanged, as `batch[name]` of [rows, *shape].

    With `per_step=False` it is sent once a fragment for each env, and all that env's steps in the fragment share it.
    """

    name: str
    shape: tuple[int, ...] = ()
    dtype: Any = np.float32
    per_step: bool = True

    def __post_init__(self) -> None:
        if self.name in RESERVED or self.name.startswith("next_") or not self.name.isidentifier():
            raise ConfigError(
                f"A column cannot be called {self.name!r}. Choose an identifier that does not start with next_, and "
                f"is none of {', '.join(sorted(RESERVED))}."
            )

    def zeros(self, *rows: int) -> np.ndarray:
        return np.zeros((*rows, *self.shape), self.dtype)


LOG_PROB = Column("log_prob")
"""The log-probability of each action under the policy that chose it."""

POSITION = Column("position", dtype=np.int64)
"""A memory's count of the steps of an episode. A user's column of the same name is another object."""


def refuse_clashes(names: Iterable[str], taken: Mapping[str, str]) -> None:
    """`taken` has the keys that rlexp will put in a batch, each with the setting that brings it."""
    for name in names:
        if name in taken:
            raise ConfigError(
                f"A column is called {name}, and {taken[name]} has a key of that name. Rename the column."
            )
