from dataclasses import dataclass
from typing import ClassVar

from rlexp.algorithms.config import OffPolicy, require_few_choices, with_default
from rlexp.algorithms.dqn.config import DQN
from rlexp.algorithms.frugal_sac.config import FrugalSAC
from rlexp.core.spaces import Spaces

MOST_ACTIONS = 512  # each has an output for each atom


@dataclass
class Rainbow(OffPolicy):
    """DQN with categorical values and normalised networks, for few frames: discrete actions."""

    name: str = "rainbow"
    lr: float = with_default(OffPolicy, "lr", 1e-3)
    lr_schedule: str = with_default(OffPolicy, "lr_schedule", "linear")
    lr_end: float = with_default(OffPolicy, "lr_end", 1e-4)
    hidden: list[int] = with_default(OffPolicy, "hidden", [128, 128])
    layer_norm: bool = with_default(OffPolicy, "layer_norm", True)
    normalize_observations: bool = with_default(OffPolicy, "normalize_observations", True)
    rollout_length: int = with_default(OffPolicy, "rollout_length", 16)
    batch_size: int = with_default(OffPolicy, "batch_size", 64)
    updates_per_frame: float = with_default(OffPolicy, "updates_per_frame", 0.5)
    warmup_frames: int = with_default(OffPolicy, "warmup_frames", 2000)
    n_step: int = with_default(OffPolicy, "n_step", 3)
    tau: float = with_default(FrugalSAC, "tau", 0.01)
    atoms: int = with_default(FrugalSAC, "atoms", 51)
    unit_weights: bool = with_default(FrugalSAC, "unit_weights", True)
    recent_share: float = with_default(FrugalSAC, "recent_share", 0.5)
    double: bool = with_default(DQN, "double", True)
    dueling: bool = with_default(DQN, "dueling", True)
    epsilon_start: float = with_default(DQN, "epsilon_start", 1.0)
    epsilon_end: float = with_default(DQN, "epsilon_end", 0.02)
    epsilon_fraction: float = with_default(DQN, "epsilon_fraction", 0.1)

    search_ranges: ClassVar[dict[str, str]] = {
        "tau": "tag(log,interval(0.002,0.05))",
        "epsilon_fraction": "interval(0.05,0.5)",
    }
    batch_keys = ("reward_scale",)
    policy_class = "rlexp.algorithms.rainbow.rainbow:RainbowPolicy"
    learner_class = "rlexp.algorithms.rainbow.rainbow:RainbowLearner"

    def check(self, spaces: Spaces, batch_frames: int) -> None:
        require_few_choices(self, spaces, MOST_ACTIONS)
        super().check(spaces, batch_frames)

    def is_scheduled(self) -> bool:
        return super().is_scheduled() or self.epsilon_start != self.epsilon_end
