from dataclasses import dataclass
from typing import ClassVar

from rlexp.algorithms.config import NOISES, OffPolicyWithCritic, with_default
from rlexp.config.fields import setting
from rlexp.core.errors import ConfigError


@dataclass
class TD3(OffPolicyWithCritic):
    """Twin delayed DDPG: bounded continuous actions."""

    name: str = "td3"
    lr: float = with_default(OffPolicyWithCritic, "lr", 1e-3)
    normalize_observations: bool = with_default(OffPolicyWithCritic, "normalize_observations", True)
    n_step: int = with_default(OffPolicyWithCritic, "n_step", 3)
    policy_delay: int = setting(2, "Updates of the critics for each one of the actor and the targets.", least=1)
    exploration_noise: str = setting("ou", "How the noise on actions is correlated in time: `white`, `pink` or `ou`.")
    exploration_std: float = setting(0.3, "That noise's spread, where the bounds are -1 and 1.", least=0)
    target_noise: float = setting(0.2, "Spread of the noise on the target's action.", least=0)
    target_noise_clip: float = setting(0.5, "Limit of that noise.", least=0)

    search_ranges: ClassVar[dict[str, str]] = {
        "exploration_std": "interval(0.05,0.5)",
        "exploration_noise": "choice(white,pink,ou)",
    }
    policy_class = "rlexp.algorithms.td3.td3:TD3Policy"
    batch_keys = ("noise",)
    learner_class = "rlexp.algorithms.td3.td3:TD3Learner"

    def __post_init__(self) -> None:
        if self.has_memory:
            raise ConfigError("TD3 takes no algorithm.memory. Use algorithm=sac, which does.")
        if self.exploration_noise not in NOISES:
            raise ConfigError(
                f"algorithm.exploration_noise cannot be {self.exploration_noise}. Give it white, pink or ou. The "
                "noise's spread is algorithm.exploration_std."
            )
