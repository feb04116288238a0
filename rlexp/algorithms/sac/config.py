from dataclasses import dataclass
from typing import ClassVar

from rlexp.algorithms.config import NOISES, OffPolicyWithCritic, OnPolicy, with_default
from rlexp.config.fields import setting


@dataclass
class SAC(OffPolicyWithCritic):
    """Soft actor-critic: bounded continuous actions."""

    name: str = "sac"
    lr: float = with_default(OffPolicyWithCritic, "lr", 1e-3)
    normalize_observations: bool = with_default(OffPolicyWithCritic, "normalize_observations", True)
    n_step: int = with_default(OffPolicyWithCritic, "n_step", 3)
    initial_temperature: float = setting(
        0.1, "The entropy's first weight, which is then learned.", above=0, at_start=True
    )
    target_entropy: float | None = setting(None, "Entropy that the temperature steers to; null is -1 a dimension.")
    exploration_noise: str = setting(
        "ou", "How the noise in collectors' actions is correlated in time.", choices=NOISES
    )
    critic_warmup_frames: int = with_default(OnPolicy, "critic_warmup_frames", 10_000)

    search_ranges: ClassVar[dict[str, str]] = {
        "initial_temperature": "tag(log,interval(0.01,1))",
        "exploration_noise": "choice(white,pink,ou)",
    }
    policy_class = "rlexp.algorithms.sac.sac:SACPolicy"
    batch_keys = ("noise", "next_noise", "anchor")
    learner_class = "rlexp.algorithms.sac.sac:SACLearner"
