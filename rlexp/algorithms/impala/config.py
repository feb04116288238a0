from dataclasses import dataclass

from rlexp.algorithms.config import OnPolicy, with_default
from rlexp.config.fields import setting


@dataclass
class IMPALA(OnPolicy):
    """One V-trace policy-gradient step on each batch: discrete or continuous actions."""

    name: str = "impala"
    lr: float = with_default(OnPolicy, "lr", 1e-3)
    rollout_length: int = with_default(OnPolicy, "rollout_length", 16)
    entropy_weight: float = with_default(OnPolicy, "entropy_weight", 0.01)
    layer_norm: bool = with_default(OnPolicy, "layer_norm", True)
    rho_max: float = setting(1.0, "V-trace's limit on the importance weight of a step's own error.", above=0)
    c_max: float = setting(1.0, "V-trace's limit on the weights that carry later errors back.", above=0)

    learner_class = "rlexp.algorithms.impala.impala:IMPALALearner"
