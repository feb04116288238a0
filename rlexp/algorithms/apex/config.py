from dataclasses import dataclass
from typing import TYPE_CHECKING

from rlexp.algorithms.dqn.config import QLearning
from rlexp.config.fields import setting

if TYPE_CHECKING:
    import torch

    from rlexp.algorithms.learner import Context, Learner
    from rlexp.algorithms.policy import Exploration, Policy
    from rlexp.core.spaces import Spaces


@dataclass
class ApeX(QLearning):
    """DQN with prioritised replay, and an epsilon for each collector: discrete actions."""

    name: str = "apex"
    epsilon_base: float = setting(0.4, "The first collector's chance of a random action.", least=0, most=1)
    epsilon_spread: float = setting(7.0, "The last collector's is the first's to the power of 1 plus this.", least=0)
    priority_exponent: float = setting(0.6, "A row is drawn in proportion to its error to this power.", least=0)
    importance_exponent: float = setting(0.4, "How much of that bias the loss undoes.", least=0, most=1)

    def epsilon(self, exploration: "Exploration") -> float:
        place = exploration.collector % exploration.collectors / max(1, exploration.collectors - 1)
        return self.epsilon_base ** (1 + self.epsilon_spread * place)

    def make_policy(self, spaces: "Spaces", device: "torch.device") -> "Policy":
        from rlexp.algorithms.apex.apex import ApeXPolicy

        return ApeXPolicy(self, spaces, device)

    def make_learner(self, context: "Context") -> "Learner":
        from rlexp.algorithms.apex.apex import ApeXLearner

        return ApeXLearner(self, context)
