from dataclasses import dataclass

from rlexp.algorithms.config import OffPolicy, require_bounded_box
from rlexp.config.fields import setting
from rlexp.core.spaces import Spaces


@dataclass
class TD3(OffPolicy):
    """Twin delayed DDPG: bounded continuous actions."""

    name: str = "td3"
    tau: float = setting(0.005, "The share of the way that target networks move at each update.", above=0, most=1)
    policy_delay: int = setting(2, "Updates of the critics for each one of the actor and the targets.", least=1)
    exploration_noise: float = setting(0.1, "Spread of the noise on actions, where the bounds are -1 and 1.", least=0)
    target_noise: float = setting(0.2, "Spread of the noise on the target's action.", least=0)
    target_noise_clip: float = setting(0.5, "Limit of that noise.", least=0)

    policy_class = "rlexp.algorithms.td3.td3:TD3Policy"
    learner_class = "rlexp.algorithms.td3.td3:TD3Learner"

    def check(self, spaces: Spaces, batch_frames: int) -> None:
        require_bounded_box(self, spaces)
        super().check(spaces, batch_frames)
