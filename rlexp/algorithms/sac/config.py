from dataclasses import dataclass

from rlexp.algorithms.config import NOISES, OffPolicyWithCritic
from rlexp.config.fields import setting


@dataclass
class SAC(OffPolicyWithCritic):
    """Soft actor-critic: bounded continuous actions."""

    name: str = "sac"
    initial_temperature: float = setting(1.0, "The entropy's first weight, which is then learned.", above=0)
    target_entropy: float | None = setting(None, "Entropy that the temperature steers to; null is -1 a dimension.")
    exploration_noise: str = setting(
        "white", "How the noise in collectors' actions is correlated in time.", choices=NOISES, added=True
    )

    policy_class = "rlexp.algorithms.sac.sac:SACPolicy"
    learner_class = "rlexp.algorithms.sac.sac:SACLearner"
