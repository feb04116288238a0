"""An algorithm of your own: advantage-weighted regression, which imitates actions as far as they did well."""

from dataclasses import dataclass

import torch

import rlexp
from rlexp.extend import ActorCriticLearner, OnPolicy, gae, setting


@rlexp.register_algorithm
@dataclass
class AWR(OnPolicy):
    name: str = "awr"
    temperature: float = setting(1.0, "The lower, the more only the best actions are imitated.", above=0)
    steps: int = setting(8, "Optimiser steps on each batch.", least=1)

    def make_learner(self, context):
        return AWRLearner(self, context)


class AWRLearner(ActorCriticLearner):
    def loss(self, batch, params):
        log_prob, entropy, value = self.model.evaluate(params, batch["observation"], batch["action"])
        weight = torch.exp(batch["advantage"] / self.config.temperature).clamp(max=20)
        return self.model.total_loss(batch, -weight * log_prob, entropy, value)

    def learn(self, steps, lr, progress):
        advantage = gae(steps, self.config.gamma, self.config.gae_lambda)
        batch = self.model.rows(steps, advantage, target=advantage + steps["value"])
        for _ in range(self.config.steps):
            self.step(batch, lr)
            self.updates += 1
        return self.step.report()
