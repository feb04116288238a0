from dataclasses import dataclass
from typing import TYPE_CHECKING

from rlexp.algorithms.config import OnPolicy, like

if TYPE_CHECKING:
    import torch

    from rlexp.algorithms.learner import Context, Learner
    from rlexp.algorithms.policy import Policy
    from rlexp.core.spaces import Spaces


@dataclass
class A3C(OnPolicy):
    """Collectors compute gradients, and the learner applies them: discrete or continuous actions."""

    name: str = "a3c"
    lr: float = like(OnPolicy, "lr", 1e-3)
    rollout_length: int = like(OnPolicy, "rollout_length", 16)
    entropy_weight: float = like(OnPolicy, "entropy_weight", 0.01)
    gae_lambda: float = like(OnPolicy, "gae_lambda", 1.0)

    gradients_on_collectors = True

    def make_policy(self, spaces: "Spaces", device: "torch.device") -> "Policy":
        from rlexp.algorithms.a3c.a3c import A3CPolicy

        return A3CPolicy(self, spaces, device)

    def make_learner(self, context: "Context") -> "Learner":
        from rlexp.algorithms.a3c.a3c import A3CLearner

        return A3CLearner(self, context)
