"""APPO: PPO, with V-trace in the place of GAE."""

from tensordict import TensorDict
from torch import Tensor

from rlexp.algorithms.appo.config import APPO
from rlexp.algorithms.ppo.ppo import PPOLearner
from rlexp.algorithms.returns import vtrace


class APPOLearner(PPOLearner):
    config: APPO

    def estimate(self, steps: TensorDict) -> tuple[Tensor, Tensor]:
        """The advantages carry no importance weight: the objective's clipped ratio to the behaviour policy is one."""
        config, ratio = self.config, self.model.ratio(self.parameters.named, steps)
        return vtrace(steps, ratio, config.gamma, config.gae_lambda, config.rho_max, config.c_max)
