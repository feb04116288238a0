from dataclasses import dataclass

from rlexp.algorithms.config import OffPolicy, require_bounded_box
from rlexp.config.fields import setting
from rlexp.core.spaces import Spaces


@dataclass
class SAC(OffPolicy):
    """Soft actor-critic: bounded continuous actions."""

    name: str = "sac"
    tau: float = setting(0.005, "The share of the way that target networks move at each update.", above=0, most=1)
    initial_temperature: float = setting(1.0, "The entropy's first weight, which is then learned.", above=0)
    target_entropy: float | None = setting(None, "Entropy that the temperature steers to; null is -1 a dimension.")

    policy_class = "rlexp.algorithms.sac.sac:SACPolicy"
    learner_class = "rlexp.algorithms.sac.sac:SACLearner"

    def check(self, spaces: Spaces, batch_frames: int) -> None:
        require_bounded_box(self, spaces)
        super().check(spaces, batch_frames)
