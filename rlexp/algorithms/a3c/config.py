from dataclasses import dataclass

from rlexp.algorithms.config import OnPolicy, with_default
from rlexp.core.errors import ConfigError


@dataclass
class A3C(OnPolicy):
    """Collectors compute gradients, and the learner applies them: discrete or continuous actions."""

    name: str = "a3c"
    lr: float = with_default(OnPolicy, "lr", 1e-3)
    rollout_length: int = with_default(OnPolicy, "rollout_length", 16)
    entropy_weight: float = with_default(OnPolicy, "entropy_weight", 0.01)
    layer_norm: bool = with_default(OnPolicy, "layer_norm", True)

    gradients_on_collectors = True
    policy_class = "rlexp.algorithms.a3c.a3c:A3CPolicy"
    learner_class = "rlexp.algorithms.a3c.a3c:A3CLearner"

    def __post_init__(self) -> None:
        if self.has_memory:
            raise ConfigError("A3C takes no algorithm.memory. Use algorithm=impala, which does.")
        if self.symmetry:
            raise ConfigError("A3C takes no algorithm.symmetry. Use algorithm=impala, which does.")
