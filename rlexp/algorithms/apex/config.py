from dataclasses import dataclass
from typing import ClassVar

from rlexp.algorithms.dqn.config import QLearning
from rlexp.config.fields import setting


@dataclass
class ApeX(QLearning):
    """DQN with prioritised replay, and an epsilon for each collector: discrete actions."""

    name: str = "apex"
    epsilon_base: float = setting(0.4, "The first collector's chance of a random action.", least=0, most=1)
    epsilon_spread: float = setting(7.0, "The last collector's is the first's to the power of 1 plus this.", least=0)
    priority_exponent: float = setting(0.6, "A row is drawn in proportion to its error to this power.", least=0)
    importance_exponent: float = setting(0.4, "How much of that bias the loss undoes.", least=0, most=1)

    takes_demos = False  # they would have no priorities
    search_ranges: ClassVar[dict[str, str]] = {
        "target_interval": "tag(log,interval(50,2000))",
        "priority_exponent": "interval(0.2,0.8)",
    }
    policy_class = "rlexp.algorithms.apex.apex:ApeXPolicy"
    learner_class = "rlexp.algorithms.apex.apex:ApeXLearner"
