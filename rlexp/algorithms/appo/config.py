from dataclasses import dataclass
from typing import TYPE_CHECKING

from rlexp.algorithms.config import like
from rlexp.algorithms.impala.config import IMPALA
from rlexp.algorithms.ppo.config import PPO

if TYPE_CHECKING:
    from rlexp.algorithms.learner import Context, Learner


@dataclass
class APPO(PPO):
    """PPO's clipped objective with V-trace, for batches that lag: discrete or continuous actions."""

    name: str = "appo"
    rollout_length: int = like(PPO, "rollout_length", 32)
    epochs: int = like(PPO, "epochs", 2)
    rho_max: float = like(IMPALA, "rho_max", 1.0)
    c_max: float = like(IMPALA, "c_max", 1.0)

    def make_learner(self, context: "Context") -> "Learner":
        from rlexp.algorithms.appo.appo import APPOLearner

        return APPOLearner(self, context)
