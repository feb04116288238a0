from dataclasses import dataclass
from typing import TYPE_CHECKING

from rlexp.algorithms.config import OnPolicy, like
from rlexp.config.fields import setting

if TYPE_CHECKING:
    from rlexp.algorithms.learner import Context, Learner


@dataclass
class IMPALA(OnPolicy):
    """One V-trace policy-gradient step on each batch: discrete or continuous actions."""

    name: str = "impala"
    lr: float = like(OnPolicy, "lr", 1e-3)
    rollout_length: int = like(OnPolicy, "rollout_length", 16)
    entropy_weight: float = like(OnPolicy, "entropy_weight", 0.01)
    gae_lambda: float = like(OnPolicy, "gae_lambda", 1.0)
    rho_max: float = setting(1.0, "V-trace's limit on the importance weight of a step's own error.", above=0)
    c_max: float = setting(1.0, "V-trace's limit on the weights that carry later errors back.", above=0)

    def make_learner(self, context: "Context") -> "Learner":
        from rlexp.algorithms.impala.impala import IMPALALearner

        return IMPALALearner(self, context)
