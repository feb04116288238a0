from dataclasses import dataclass

from rlexp.algorithms.config import NOISES, OffPolicyWithCritic
from rlexp.config.fields import setting
from rlexp.core.errors import ConfigError

SPREAD = 0.1


@dataclass
class TD3(OffPolicyWithCritic):
    """Twin delayed DDPG: bounded continuous actions."""

    name: str = "td3"
    policy_delay: int = setting(2, "Updates of the critics for each one of the actor and the targets.", least=1)
    exploration_noise: float | int | str = setting(
        SPREAD, "How the noise on actions is correlated in time: `white`, `pink` or `ou`. A number is white's spread."
    )
    exploration_std: float | None = setting(
        None,
        "That noise's spread, where the bounds are -1 and 1; null is the number above, or 0.1.",
        least=0,
        added=True,
    )
    target_noise: float = setting(0.2, "Spread of the noise on the target's action.", least=0)
    target_noise_clip: float = setting(0.5, "Limit of that noise.", least=0)

    policy_class = "rlexp.algorithms.td3.td3:TD3Policy"
    batch_keys = ("noise",)
    learner_class = "rlexp.algorithms.td3.td3:TD3Learner"

    def __post_init__(self) -> None:
        if self.has_memory:
            raise ConfigError("TD3 takes no algorithm.memory. Use algorithm=sac, which does.")
        noise = self.exploration_noise
        if noise not in NOISES if isinstance(noise, str) else noise < 0:
            raise ConfigError(
                f"algorithm.exploration_noise cannot be {noise}. Give it white, pink, ou, or a spread of at least 0."
            )

    @property
    def noise_kind(self) -> str:
        return self.exploration_noise if isinstance(self.exploration_noise, str) else "white"

    @property
    def noise_spread(self) -> float:
        if (spread := self.built_in("exploration_std")) is not None:
            return spread
        return SPREAD if isinstance(self.exploration_noise, str) else self.exploration_noise
