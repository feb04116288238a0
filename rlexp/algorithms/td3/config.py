from dataclasses import dataclass
from typing import TYPE_CHECKING

from rlexp.algorithms.config import OffPolicy, like, require_bounded_box
from rlexp.algorithms.sac.config import SAC
from rlexp.config.fields import setting

if TYPE_CHECKING:
    import torch

    from rlexp.algorithms.learner import Context, Learner
    from rlexp.algorithms.policy import Policy
    from rlexp.core.spaces import Spaces


@dataclass
class TD3(OffPolicy):
    """Twin delayed DDPG: bounded continuous actions."""

    name: str = "td3"
    tau: float = like(SAC, "tau", 0.005)
    policy_delay: int = setting(2, "Updates of the critics for each one of the actor and the targets.", least=1)
    exploration_noise: float = setting(0.1, "Spread of the noise on actions, where the bounds are -1 and 1.", least=0)
    target_noise: float = setting(0.2, "Spread of the noise on the target's action.", least=0)
    target_noise_clip: float = setting(0.5, "Limit of that noise.", least=0)

    def make_policy(self, spaces: "Spaces", device: "torch.device") -> "Policy":
        from rlexp.algorithms.td3.td3 import TD3Policy

        return TD3Policy(self, spaces, device)

    def make_learner(self, context: "Context") -> "Learner":
        from rlexp.algorithms.td3.td3 import TD3Learner

        return TD3Learner(self, context)

    def check(self, spaces: "Spaces", batch_frames: int) -> None:
        require_bounded_box(self, spaces)
        super().check(spaces, batch_frames)
