"""Behaviour cloning, as in Pomerleau (1988), "ALVINN": make the dataset's actions likely. Rewards play no part."""

from rlexp.algorithms.bc.config import BC
from rlexp.extend import Batch, Context, OfflineLearner, Params, Rows


class BCLearner(OfflineLearner):
    config: BC

    def __init__(self, config: BC, context: Context) -> None:
        super().__init__(config, context)
        self.parameters = self.add_network("online", self.model.initial_actor(self.generator), published=True)
        self.step = self.add_step("online", self.loss, self.parameters)

    def loss(self, batch: Batch, params: Params) -> Rows:
        loss = -self.log_prob(params, self.model.encoder(params, batch["observation"]), batch)
        return loss, {"loss/policy": loss}

    def learn_many(self, count: int, lr: float, progress: float) -> None:
        self.step.repeat(self.samples(count), lr)
