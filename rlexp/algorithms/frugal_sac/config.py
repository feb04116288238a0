from dataclasses import dataclass
from typing import ClassVar

from rlexp.algorithms.config import OffPolicyWithCritic, with_default
from rlexp.algorithms.sac.config import SAC
from rlexp.config.fields import setting


@dataclass
class FrugalSAC(OffPolicyWithCritic):
    """SAC with batch-normalised, categorical critics, for few frames: bounded continuous actions."""

    name: str = "frugal_sac"
    lr: float = with_default(OffPolicyWithCritic, "lr", 1e-3)
    lr_schedule: str = with_default(OffPolicyWithCritic, "lr_schedule", "linear")
    lr_end: float = with_default(OffPolicyWithCritic, "lr_end", 1e-4)
    hidden: list[int] = with_default(OffPolicyWithCritic, "hidden", [128, 128])
    critic_hidden: list[int] | None = with_default(OffPolicyWithCritic, "critic_hidden", [192, 192, 192])
    layer_norm: bool = setting(True, "Normalise each hidden layer of the actor before its activation.", fixed=True)
    normalize_observations: bool = with_default(OffPolicyWithCritic, "normalize_observations", True)
    rollout_length: int = with_default(OffPolicyWithCritic, "rollout_length", 32)
    batch_size: int = with_default(OffPolicyWithCritic, "batch_size", 64)
    warmup_frames: int = with_default(OffPolicyWithCritic, "warmup_frames", 2000)
    updates_per_frame: float = with_default(OffPolicyWithCritic, "updates_per_frame", 2.0)
    n_step: int = with_default(OffPolicyWithCritic, "n_step", 3)
    tau: float = with_default(OffPolicyWithCritic, "tau", 0.01)
    atoms: int = setting(51, "Values between which a critic shares its probability.", least=2, most=1001, fixed=True)
    batch_norm: bool = setting(True, "Normalise each hidden layer of an `mlp` critic over the batch.", fixed=True)
    unit_weights: bool = setting(True, "Keep the weights of each normalised unit at length 1.", fixed=True)
    recent_share: float = setting(0.5, "The share of a batch from the newest fifth of replay.", least=0, most=1)
    initial_temperature: float = with_default(SAC, "initial_temperature", 0.01)
    target_entropy: float | None = setting(None, "Entropy that the temperature steers to; null is -0.5 a dimension.")
    exploration_noise: str = with_default(SAC, "exploration_noise", "white")

    search_ranges: ClassVar[dict[str, str]] = {
        "initial_temperature": "tag(log,interval(0.003,0.3))",
        "exploration_noise": "choice(white,pink)",
    }
    batch_keys = ("noise", "next_noise", "reward_scale")
    policy_class = "rlexp.algorithms.frugal_sac.frugal_sac:FrugalSACPolicy"
    learner_class = "rlexp.algorithms.frugal_sac.frugal_sac:FrugalSACLearner"
