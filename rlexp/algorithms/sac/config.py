from dataclasses import dataclass
from typing import TYPE_CHECKING

from rlexp.algorithms.config import OffPolicy, require_bounded_box
from rlexp.config.fields import setting

if TYPE_CHECKING:
    import torch

    from rlexp.algorithms.learner import Context, Learner
    from rlexp.algorithms.policy import Policy
    from rlexp.core.spaces import Spaces


@dataclass
class SAC(OffPolicy):
    """Soft actor-critic: bounded continuous actions."""

    name: str = "sac"
    tau: float = setting(
        0.005, "The share of the way that target networks move at each of their updates.", above=0, most=1
    )
    initial_temperature: float = setting(1.0, "The entropy's first weight, which is then learned.", above=0)
    target_entropy: float | None = setting(None, "Entropy that the temperature steers to; null is -1 a dimension.")

    def make_policy(self, spaces: "Spaces", device: "torch.device") -> "Policy":
        from rlexp.algorithms.sac.sac import SACPolicy

        return SACPolicy(self, spaces, device)

    def make_learner(self, context: "Context") -> "Learner":
        from rlexp.algorithms.sac.sac import SACLearner

        return SACLearner(self, context)

    def check(self, spaces: "Spaces", batch_frames: int) -> None:
        require_bounded_box(self, spaces)
        super().check(spaces, batch_frames)
