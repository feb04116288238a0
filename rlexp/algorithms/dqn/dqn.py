"""DQN, from Mnih et al. (2015), "Human-level control through deep reinforcement learning".

Collectors act epsilon-greedily. OffPolicyLearner keeps their transitions in replay, and calls `learn_many`.

Beyond the paper: double targets (van Hasselt et al., 2016), dueling streams (Wang et al., 2016), n-step returns and
Adam. `double=false dueling=false n_step=1` switches the first three off.
"""

import itertools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rlexp.algorithms.dqn.config import DQN, QLearning
from rlexp.extend import (
    Batch,
    Context,
    Exploration,
    NetworkPolicy,
    OffPolicyLearner,
    Params,
    Rows,
    Spaces,
    detached,
    distributions,
)


class QNetwork:
    """The Q-values of all actions. If an action has several parts, each combination of them is one output."""

    def __init__(self, config: QLearning, spaces: Spaces) -> None:
        self._double, self.trunk = config.double, config.make_trunk("encoder", spaces)
        self.actions = np.array(list(np.ndindex(*spaces.choices))).reshape(-1, *spaces.action_shape)  # one an output
        self._strides = [math.prod(spaces.choices[k + 1 :]) for k in range(len(spaces.choices))]
        self._masked_parts = (
            list(itertools.pairwise([0, *itertools.accumulate(spaces.choices)])) if spaces.masks else []
        )
        self.advantage = config.make_mlp("advantage", self.trunk.size, len(self.actions))
        self._value = config.make_mlp("value", self.trunk.size, 1) if config.dueling else None

    def initial(self, generator: torch.Generator) -> dict[str, Tensor]:
        params = self.trunk.initial(generator) | self.advantage.uniform(generator)
        return params | (self._value.uniform(generator) if self._value else {})

    def __call__(self, params: Params, features: Tensor) -> Tensor:
        """Q-values from the trunk's features: [B, F] -> [B, A]. To find the best action, `advantage` is enough."""
        q = self.advantage(params, features)
        return q - q.mean(1, keepdim=True) + self._value(params, features) if self._value else q

    def legal(self, mask: Any) -> Any:
        """Which outputs [B, A] an action mask allows, in NumPy or in torch. None if the env has no masks."""
        legal = None
        for start, end in self._masked_parts:
            part = mask[:, start:end]
            legal = part if legal is None else (legal[:, :, None] & part[:, None]).reshape(mask.shape[0], -1)
        return legal

    def estimate_and_target(self, batch: Batch, params: Params, target_params: Params) -> tuple[Tensor, Tensor]:
        """The value of each row's action, and the value that it should have. Both are [B]."""
        action, constants, features = batch["action"], detached(params), self.trunk(params, batch["observation"], batch)
        next_q = self(target_params, self.trunk.following(target_params, batch))
        ranking = (
            self.advantage(constants, self.trunk.following(constants, batch, features)) if self._double else next_q
        )
        best = distributions.masked(ranking, self.legal(batch.get("next_action_mask"))).argmax(1, keepdim=True)
        target = batch["reward"] + batch["discount"] * next_q.gather(1, best)[:, 0]
        output: Any = (
            sum(action[:, k] * stride for k, stride in enumerate(self._strides)) if action.ndim == 2 else action
        )
        return self(params, features).gather(1, output[:, None])[:, 0], target


class DQNPolicy(NetworkPolicy):
    declared_columns = ()

    def __init__(self, config: DQN, spaces: Spaces, device: torch.device) -> None:
        self.config, self.network = config, QNetwork(config, spaces)
        layout = self.network.initial(torch.Generator())
        super().__init__(config, spaces, device, layout, self.network.trunk, self.network.advantage)

    def epsilon(self, exploration: Exploration) -> float:
        """The chance of a random action."""
        done = min(1.0, exploration.progress / self.config.epsilon_fraction)
        return self.config.epsilon_start + done * (self.config.epsilon_end - self.config.epsilon_start)

    def choose(self, output: np.ndarray, mask: np.ndarray | None, exploration: Exploration | None) -> tuple[Any, float]:
        legal, actions = self.network.legal(mask), self.network.actions
        chosen = distributions.masked(output, legal).argmax(1)
        if exploration:
            rng, epsilon = exploration.rng, 1.0 if exploration.warming_up else self.epsilon(exploration)
            at_random = rng.random(len(chosen)) < epsilon
            if legal is None:
                random = rng.integers(len(actions), size=len(chosen))
            else:
                random = distributions.masked(rng.random(legal.shape), legal).argmax(1)
            chosen = np.where(at_random, random, chosen)
        return actions[chosen], 0.0

    def greedy(self, params: Params, features: Tensor, mask: Tensor | None = None) -> Tensor:
        ranking = distributions.masked(self.network.advantage(params, features), self.network.legal(mask))
        return torch.tensor(self.network.actions)[ranking.argmax(1)]


class DQNLearner(OffPolicyLearner):
    config: QLearning

    needed_masks = ("next_action_mask",)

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

    def longest_burst(self) -> int:
        """A burst ends where the target is copied. A subclass with its own `step_on_a_sample` takes single steps."""
        if type(self).step_on_a_sample is not DQNLearner.step_on_a_sample:
            return 1
        return min(super().longest_burst(), self.config.target_interval - self.updates % self.config.target_interval)

    def learn_many(self, count: int, lr: float, progress: float) -> None:
        if count == 1:
            self.step_on_a_sample(lr)
        else:
            self.step.repeat(self.samples(count), lr)
        if (self.updates + count) % self.config.target_interval == 0:
            self.target.follow()

    def step_on_a_sample(self, lr: float) -> None:
        self.step(self.sample(), lr)
