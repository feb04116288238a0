"""Columns: what an env or a policy records about each step, beside the fields that every step has."""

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
