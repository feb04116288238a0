"""DQN: epsilon-greedy acting, and a Huber loss towards the n-step return of a target network."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rlexp.algorithms.dqn.config import QLearning
from rlexp.algorithms.learner import Context
from rlexp.algorithms.off_policy import OffPolicyLearner, uniform_actions
from rlexp.algorithms.policy import Exploration, Policy
from rlexp.core.spaces import Spaces
from rlexp.nn.networks import MLP
from rlexp.nn.parameters import Params, detached
from rlexp.nn.step import Batch, Rows


class QNetwork:
    def __init__(self, config: QLearning, spaces: Spaces) -> None:
        self._double, size = config.double, spaces.observation_size
        self.advantage = MLP("advantage", size, config.hidden, spaces.action_size, config.activation)
        self._value = MLP("value", size, config.hidden, 1, config.activation) if config.dueling else None

    def initial(self, generator: torch.Generator) -> dict[str, Tensor]:
        return self.advantage.uniform(generator) | (self._value.uniform(generator) if self._value else {})

    def __call__(self, params: Params, observation: Tensor) -> Tensor:
        """[B, D] -> [B, A]. The best action is also the best of `advantage`, which is cheaper."""
        q = self.advantage(params, observation)
        return q - q.mean(1, keepdim=True) + self._value(params, observation) if self._value else q

    def estimate_and_target(self, batch: Batch, params: Params, target_params: Params) -> tuple[Tensor, Tensor]:
        following = batch["next_observation"]
        next_q = self(target_params, following)
        best = (self.advantage(detached(params), following) if self._double else next_q).argmax(1, keepdim=True)
        target = batch["reward"] + batch["discount"] * next_q.gather(1, best)[:, 0]
        return self(params, batch["observation"]).gather(1, batch["action"][:, None])[:, 0], target


class DQNPolicy(Policy):
    def __init__(self, config: QLearning, spaces: Spaces, device: torch.device) -> None:
        self.config, self.network = config, QNetwork(config, spaces)
        super().__init__(config, spaces, device, self.network.initial(torch.Generator()))

    def act(self, observation: np.ndarray, exploration: Exploration | None) -> tuple[np.ndarray, float]:
        greedy = self.forward(self.network.advantage, observation).argmax(1)
        if exploration is None:
            return greedy, 0.0
        epsilon = 1.0 if exploration.warming_up else self.config.epsilon(exploration)
        at_random = exploration.rng.random(len(greedy)) < epsilon
        return np.where(at_random, uniform_actions(self.spaces, len(greedy), exploration.rng), greedy), 0.0

    def greedy(self, params: Params, observation: Tensor) -> Tensor:
        return self.network.advantage(params, observation).argmax(1)


class DQNLearner(OffPolicyLearner):
    def __init__(self, config: QLearning, context: Context) -> None:
        super().__init__(config, context)
        self.config, self.network = config, QNetwork(config, self.spaces)
        self.parameters = self.add_network("online", self.network.initial(self.generator))
        self.target = self.add_network("target", self.parameters.named)
        self.step = self.add_step("online", self.loss, self.parameters, self.target)

    def loss(self, batch: Batch, params: Params, target_params: Params) -> Rows:
        q, target = self.network.estimate_and_target(batch, params, target_params)
        loss = functional.huber_loss(q, target, reduction="none")
        return loss, {"loss/q": loss, "mean_q": q, "td_error": (q - target).abs()}

    def learn(self, lr: float, progress: float) -> None:
        self.step_on_a_sample(lr)
        if (self.updates + 1) % self.config.target_interval == 0:
            self.target.flat.copy_(self.parameters.flat)

    def step_on_a_sample(self, lr: float) -> None:
        self.step(self.sample(), lr)
