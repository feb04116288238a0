"""IMPALA: one policy-gradient step on each batch, corrected for the lag of the policy that collected it."""

from tensordict import TensorDict

from rlexp.algorithms.actor_critic import ActorCriticLearner
from rlexp.algorithms.impala.config import IMPALA
from rlexp.algorithms.returns import vtrace
from rlexp.nn.parameters import Params
from rlexp.nn.step import Batch, Rows


class IMPALALearner(ActorCriticLearner):
    config: IMPALA

    def loss(self, batch: Batch, params: Params) -> Rows:
        return self.model.policy_gradient_loss(batch, params)

    def learn(self, steps: TensorDict, lr: float, progress: float) -> dict[str, float]:
        config, valid = self.config, steps["valid"]
        ratio = self.model.ratio(self.parameters.named, steps)
        advantage, target = vtrace(steps, ratio, config.gamma, config.gae_lambda, config.rho_max, config.c_max)
        _, explained = self.advantage_statistics(advantage[valid], target[valid], steps["value"][valid])
        self.step(self.model.rows(steps, ratio.clamp(max=config.rho_max) * advantage, target), lr)
        self.updates += 1
        return {**self.step.report(), "explained_variance": explained}
