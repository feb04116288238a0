"""DQN, from Mnih et al. (2015), "Human-level control through deep reinforcement learning".

Collectors act epsilon-greedily. OffPolicyLearner keeps their transitions in replay, and calls `learn` for each update.

Beyond the paper: double targets (van Hasselt et al., 2016), dueling streams (Wang et al., 2016), n-step returns and
Adam. `double=false dueling=false n_step=1` switches the first three off.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rlexp.algorithms.dqn.config import DQN, QLearning
from rlexp.extend import Batch, Context, Exploration, OffPolicyLearner, Params, Policy, Rows, Spaces, detached


class QNetwork:
    """The Q-values of all actions. If an action has several parts, each combination of them is one output."""

    def __init__(self, config: QLearning, spaces: Spaces) -> None:
        self._double, self.encoder = config.double, config.make_encoder("encoder", spaces)
        self.actions = np.array(list(np.ndindex(*spaces.choices))).reshape(-1, *spaces.action_shape)  # one an output
        self._strides = [math.prod(spaces.choices[k + 1 :]) for k in range(len(spaces.choices))]
        self.advantage = config.make_mlp("advantage", self.encoder.size, len(self.actions))
        self._value = config.make_mlp("value", self.encoder.size, 1) if config.dueling else None

    def initial(self, generator: torch.Generator) -> dict[str, Tensor]:
        params = self.encoder.initial(generator) | self.advantage.uniform(generator)
        return params | (self._value.uniform(generator) if self._value else {})

    def __call__(self, params: Params, observation: Tensor) -> Tensor:
        """Q-values: [B, D] -> [B, A]. To find the best action, it is enough to run `advantage`."""
        q = self.advantage(params, features := self.encoder(params, observation))
        return q - q.mean(1, keepdim=True) + self._value(params, features) if self._value else q

    def estimate_and_target(self, batch: Batch, params: Params, target_params: Params) -> tuple[Tensor, Tensor]:
        """The value of each row's action, and the value that it should have. Both are [B]."""
        following, action, constants = batch["next_observation"], batch["action"], detached(params)
        next_q = self(target_params, following)
        ranking = self.advantage(constants, self.encoder(constants, following)) if self._double else next_q
        target = batch["reward"] + batch["discount"] * next_q.gather(1, ranking.argmax(1, keepdim=True))[:, 0]
        output = (action * action.new_tensor(self._strides)).sum(1) if action.ndim == 2 else action
        return self(params, batch["observation"]).gather(1, output[:, None])[:, 0], target


class DQNPolicy(Policy):
    declared_columns = ()

    def __init__(self, config: DQN, spaces: Spaces, device: torch.device) -> None:
        self.config, self.network = config, QNetwork(config, spaces)
        super().__init__(config, spaces, device, self.network.initial(torch.Generator()), self.network.encoder)

    def epsilon(self, exploration: Exploration) -> float:
        """The chance of a random action."""
        done = min(1.0, exploration.progress / self.config.epsilon_fraction)
        return self.config.epsilon_start + done * (self.config.epsilon_end - self.config.epsilon_start)

    def act(self, observation: np.ndarray, exploration: Exploration | None) -> tuple[np.ndarray, float]:
        chosen, actions = self.forward(self.network.advantage, observation).argmax(1), self.network.actions
        if exploration:
            epsilon = 1.0 if exploration.warming_up else self.epsilon(exploration)
            at_random = exploration.rng.random(len(chosen)) < epsilon
            chosen = np.where(at_random, exploration.rng.integers(len(actions), size=len(chosen)), chosen)
        return actions[chosen], 0.0

    def greedy(self, params: Params, features: Tensor) -> Tensor:
        return torch.tensor(self.network.actions)[self.network.advantage(params, features).argmax(1)]


class DQNLearner(OffPolicyLearner):
    config: QLearning

    def __init__(self, config: QLearning, context: Context) -> None:
        super().__init__(config, context)
        self.network = QNetwork(config, self.spaces)
        self.parameters = self.add_network("online", self.network.initial(self.generator), published=True)
        self.target = self.add_target("target", self.parameters)
        self.step = self.add_step("online", self.loss, self.parameters, self.target)

    def loss(self, batch: Batch, params: Params, target_params: Params) -> Rows:
        q, target = self.network.estimate_and_target(batch, params, target_params)
        loss = functional.huber_loss(q, target, reduction="none")
        return loss, {"loss/q": loss, "mean_q": q, "td_error": (q - target).abs()}

    def learn(self, lr: float, progress: float) -> None:
        self.step_on_a_sample(lr)
        if (self.updates + 1) % self.config.target_interval == 0:
            self.target.follow()

    def step_on_a_sample(self, lr: float) -> None:
        self.step(self.sample(), lr)
