"""The public parts from which an algorithm of your own is made. docs/extending.md describes them."""

from rlexp.algorithms.actor_critic import ActorCriticLearner
from rlexp.algorithms.config import OffPolicy, OnPolicy
from rlexp.algorithms.off_policy import OffPolicyLearner
from rlexp.algorithms.policy import Policy
from rlexp.algorithms.returns import gae
from rlexp.config.fields import setting
from rlexp.nn.networks import MLP

__all__ = ["MLP", "ActorCriticLearner", "OffPolicy", "OffPolicyLearner", "OnPolicy", "Policy", "gae", "setting"]
