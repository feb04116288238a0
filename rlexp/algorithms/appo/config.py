from dataclasses import dataclass
from typing import ClassVar

from rlexp.algorithms.config import with_default
from rlexp.algorithms.ppo.config import PPO
from rlexp.config.fields import setting


@dataclass
class APPO(PPO):
    """PPO's clipped objective with V-trace, for batches that lag: discrete or continuous actions."""

    name: str = "appo"
    lr: float = with_default(PPO, "lr", 1e-3)
    layer_norm: bool = with_default(PPO, "layer_norm", True)
    epochs: int = with_default(PPO, "epochs", 4)
    rho_max: float = setting(1.0, "V-trace's limit on the importance weight of a step's own error.", above=0)
    c_max: float = setting(1.0, "V-trace's limit on the weights that carry later errors back.", above=0)

    search_ranges: ClassVar[dict[str, str]] = {"epochs": "choice(2,4,8)"}
    learner_class = "rlexp.algorithms.appo.appo:APPOLearner"
