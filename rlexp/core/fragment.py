"""The one record of experience, from the collector to the learner.

Learners work on it as a TensorDict. Most collectors never do, and are spared an import that takes as long as torch's.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from rlexp.core.episode import Episode
from rlexp.core.spaces import Spaces

if TYPE_CHECKING:
    from tensordict import TensorDict

_SINGLES = ("last_observation", "final_observation", "stream")


@dataclass
class Fragment:
    """T steps of N envs, raw: nothing in it is normalised or clipped.

    `steps` [T, N] holds `observation`, `action`, `reward`, `terminated`, `truncated`, the behaviour `log_prob`, the
    `version` of the weights that acted, and `valid`, which is false for padding at the end of a column, and for the
    step that some vector envs spend on a reset. Otherwise the step after an episode's end belongs to the next one.
    """

    steps: dict[str, Tensor]
    last_observation: Tensor  # [N, D], what follows the last step
    final_observation: Tensor  # [E, D], the true last observation of each episode that ended, in row-major order
    stream: Tensor  # [N], which env each column continues
    episodes: list[Episode] = field(default_factory=list)  # those whose returns are now known
    extras: dict[str, Tensor] = field(default_factory=dict)  # whatever Policy.prepare adds
    collector: int = 0
    sequence: int = 0

    @property
    def length(self) -> int:
        return len(self.steps["valid"])

    @property
    def frames(self) -> int:
        return int(self.steps["valid"].sum())

    @property
    def version(self) -> int:
        """The oldest weights that acted."""
        return int(self.steps["version"].min())

    def transitions(self) -> "TensorDict":
        """`steps` with each step's true `next_observation`, and `done` for either kind of ending."""
        from tensordict import TensorDict

        done = self.steps["terminated"] | self.steps["truncated"]
        following = torch.cat([self.steps["observation"][1:], self.last_observation[None]])
        following[done] = self.final_observation
        return TensorDict({**self.steps, "next_observation": following, "done": done}, done.shape)

    def to_tensors(self) -> dict[str, Tensor]:
        episodes = bytearray(
            json.dumps([(each.total_reward, each.length, each.info) for each in self.episodes]).encode()
        )
        return {
            "episodes": torch.frombuffer(episodes, dtype=torch.uint8),
            **{f"steps/{key}": value for key, value in self.steps.items()},
            **{f"extras/{key}": value for key, value in self.extras.items()},
            **{key: getattr(self, key) for key in _SINGLES},
        }

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor], collector: int, sequence: int) -> "Fragment":
        steps = section(tensors, "steps/")
        singles = {key: tensors[key] for key in _SINGLES}
        episodes = [Episode(*each) for each in json.loads(tensors["episodes"].numpy().tobytes())]
        extras = section(tensors, "extras/")
        return cls(steps, **singles, episodes=episodes, extras=extras, collector=collector, sequence=sequence)

    @classmethod
    def blank(cls, spaces: Spaces) -> "Fragment":
        """One step of padding, with which a rank that has no data takes part in an update."""
        steps = {key: torch.from_numpy(value) for key, value in allocate_steps(spaces, 1, 1).items()}
        observation = torch.from_numpy(spaces.blank_observations(1))
        return cls(steps, observation, observation[:0], torch.tensor([-1]))


def allocate_steps(spaces: Spaces, length: int, width: int) -> dict[str, np.ndarray]:
    """Zeroed arrays for `Fragment.steps`."""
    shape = (length, width)
    return {
        "observation": spaces.blank_observations(*shape),
        "action": spaces.blank_actions(*shape),
        "version": np.zeros(shape, np.int32),
        **{key: np.zeros(shape, np.float32) for key in ("reward", "log_prob")},
        **{key: np.zeros(shape, bool) for key in ("terminated", "truncated", "valid")},
    }


def side_by_side(fragments: Sequence[Fragment]) -> "TensorDict":
    """The transitions of fragments as one [T, sum of N], with padding after those that are shorter."""
    from tensordict import pad

    length = max(fragment.length for fragment in fragments)
    parts = [fragment.transitions() for fragment in fragments]
    parts = [part if len(part) == length else pad(part, [0, length - len(part)]) for part in parts]
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def section(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, without it."""
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
