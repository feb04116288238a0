from dataclasses import dataclass
from typing import ClassVar

from rlexp.algorithms.config import with_default
from rlexp.algorithms.ppo.config import PPO
from rlexp.config.fields import setting


@dataclass
class APPO(PPO):
    """PPO's clipped objective with V-trace, for batches that lag: discrete or continuous actions."""

    name: str = "appo"
    rollout_length: int = with_default(PPO, "rollout_length", 32)
    epochs: int = with_default(PPO, "epochs", 2)
    rho_max: float = setting(1.0, "V-trace's limit on the importance weight of a step's own error.", above=0)
    c_max: float = setting(1.0, "V-trace's limit on the weights that carry later errors back.", above=0)

    search_ranges: ClassVar[dict[str, str]] = {"epochs": "choice(1,2,4)"}
    learner_class = "rlexp.algorithms.appo.appo:APPOLearner"
