"""What the on-policy algorithms share: a stochastic actor beside a state-value critic."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from rlexp.algorithms.config import OnPolicy
from rlexp.algorithms.learner import Context, Learner
from rlexp.algorithms.policy import Exploration, Policy
from rlexp.core.columns import RESERVED
from rlexp.core.fragment import Fragment, side_by_side
from rlexp.core.spaces import Spaces
from rlexp.nn import distributions
from rlexp.nn.normalizers import Moments, ObservationNormalizer, RewardNormalizer
from rlexp.nn.parameters import Params
from rlexp.nn.step import Batch, Rows

if TYPE_CHECKING:
    from tensordict import TensorDict


class ActorCritic:
    """An actor and a critic that share one encoder. The actor is categorical, or Gaussian with a learned spread."""

    def __init__(self, config: OnPolicy, spaces: Spaces) -> None:
        self.config, self.spaces = config, spaces
        self.encoder = config.make_encoder("encoder", spaces)
        self.actor = config.make_mlp("actor", self.encoder.size, spaces.action_size)
        self.critic = config.make_mlp("critic", self.encoder.size, 1)

    def initial_actor(self, generator: torch.Generator) -> dict[str, Tensor]:
        params = self.encoder.initial(generator) | self.actor.orthogonal(generator, output_gain=0.01)
        if not self.spaces.discrete:
            params["actor.log_std"] = torch.full([self.spaces.action_size], self.config.initial_log_std)
        return params

    def initial(self, generator: torch.Generator) -> dict[str, Tensor]:
        return self.initial_actor(generator) | self.critic.orthogonal(generator, output_gain=1.0)

    def log_prob_and_entropy(self, params: Params, features: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        output = self.actor(params, features)
        if self.spaces.discrete:
            return distributions.categorical(output, action, self.spaces.choices)
        return distributions.gaussian(output, params["actor.log_std"], action)

    def evaluate(self, params: Params, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For a batch [B, D]: each action's log-probability, the policy's entropy, and the critic's value."""
        features = self.encoder(params, observation)
        return *self.log_prob_and_entropy(params, features, action), self.critic(params, features)[:, 0]

    def value(self, params: Params, observation: Tensor) -> Tensor:
        """The critic's value of each observation: [..., D] -> [...]."""
        return self.critic(params, self.encoder(params, observation.flatten(0, -2))).view(observation.shape[:-1])

    def normalize_and_value(
        self, params: Params, steps: "TensorDict", observations: ObservationNormalizer, rewards: RewardNormalizer
    ) -> None:
        """Normalise the observations and rewards of `steps` in place, and add `value` and `next_value` [T, N]."""
        steps.update({key: observations(steps[key]) for key in ("observation", "next_observation")})
        steps["reward"] = rewards(steps["reward"])
        value = self.value(params, steps["observation"])
        fresh = steps["done"] | ~steps["valid"].roll(-1, 0)
        fresh[-1] = True
        next_value = value.roll(-1, 0)
        next_value[fresh] = self.value(params, steps["next_observation"][fresh])
        steps.update({"value": value, "next_value": next_value})

    def ratio(self, params: Params, steps: "TensorDict") -> Tensor:
        """Each action's probability under `params`, divided by its probability when it was taken. [T, N]."""
        features = self.encoder(params, steps["observation"].flatten(0, 1))
        log_prob, _ = self.log_prob_and_entropy(params, features, steps["action"].flatten(0, 1))
        return (log_prob.view(steps.batch_size) - steps["log_prob"]).exp()

    def rows(self, steps: "TensorDict", advantage: Tensor, target: Tensor) -> dict[str, Tensor]:
        """All of `steps` [T, N] as one batch [T * N] for a loss, with every declared column."""
        columns = {key: x for key, x in steps.items() if key in ("observation", "action") or key not in RESERVED}
        columns |= {"advantage": advantage, "target": target, "weight": steps["valid"].float()}
        return {key: value.flatten(0, 1) for key, value in columns.items()}

    def policy_gradient_loss(self, batch: Batch, params: Params) -> Rows:
        log_prob, entropy, value = self.evaluate(params, batch["observation"], batch["action"])
        return self.total_loss(batch, -batch["advantage"] * log_prob, entropy, value)

    def total_loss(self, batch: Batch, policy_loss: Tensor, entropy: Tensor, value: Tensor) -> Rows:
        """Add the critic's error against `batch["target"]` and the entropy bonus to a policy loss."""
        value_loss = (value - batch["target"]).square()
        loss = policy_loss + self.config.value_weight * value_loss
        if self.config.entropy_weight:
            loss = loss - self.config.entropy_weight * entropy
        return loss, {"loss/policy": policy_loss, "loss/value": value_loss, "entropy": entropy}


class ActorPolicy(Policy):
    def __init__(self, config: OnPolicy, spaces: Spaces, device: torch.device, with_critic: bool = False) -> None:
        self.model = ActorCritic(config, spaces)
        initial = self.model.initial if with_critic else self.model.initial_actor
        super().__init__(config, spaces, device, initial(torch.Generator()), self.model.encoder)

    def act(self, observation: np.ndarray, exploration: Exploration | None) -> tuple[np.ndarray, np.ndarray | float]:
        output = self.forward(self.model.actor, observation)
        rng = exploration.rng if exploration else None
        if not self.spaces.action_shape:
            return distributions.sample_categorical(output, rng)
        if self.spaces.discrete:
            return distributions.sample_parts(output, self.spaces.choices, rng)
        if rng is None:
            return output, 0.0
        # The sample is recorded unclipped, as its log-probability requires; only the env sees it clipped.
        log_std = self.parameters.named["actor.log_std"].cpu().numpy()
        return distributions.sample_gaussian(output, log_std, rng)

    def greedy(self, params: Params, features: Tensor) -> Tensor:
        output = self.model.actor(params, features)
        if not self.spaces.discrete:
            return output
        return torch.stack([part.argmax(1) for part in output.split(self.spaces.choices, 1)], 1)


class ActorCriticLearner(Learner):
    """Normalises a batch and computes its values; a subclass learns from it."""

    adam_epsilon = 1e-5

    def __init__(self, config: OnPolicy, context: Context) -> None:
        super().__init__(config, context)
        self.model = ActorCritic(config, self.spaces)
        self.parameters = self.add_network("online", self.model.initial(self.generator))
        self.step = self.add_step("online", self.loss, self.parameters)
        self.rewards = self.normalizers["reward"] = RewardNormalizer(config.gamma, config.normalize_rewards)

    @abstractmethod
    def loss(self, batch: Batch, params: Params) -> Rows: ...

    @abstractmethod
    def learn(self, steps: "TensorDict", lr: float, progress: float) -> dict[str, float]:
        """Take optimiser steps on normalised transitions [T, N] that have `value` and `next_value`."""

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        raw = side_by_side(fragments)
        steps = raw.to(self.device).copy()
        self.rewards.observe(fragments, self.ranks)
        self.model.normalize_and_value(self.parameters.named, steps, self.normalizer, self.rewards)
        lr = self.model.config.lr_at(progress)
        metrics = self.learn(steps, lr, progress)
        # Update the normaliser after learning, so that log-probabilities match the ones the collectors recorded.
        self.normalizer.update(raw["observation"][raw["valid"]], self.ranks)
        return {**metrics, "lr": lr}

    def advantage_statistics(self, advantage: Tensor, target: Tensor, value: Tensor) -> tuple[Moments, float]:
        """The moments of `advantage` [B] over all ranks, and how much of the targets' variance the critic explains."""
        moments = Moments(3)
        moments.update(torch.stack([advantage, target - value, target], 1).cpu(), self.ranks)
        _, unexplained, variance = moments.variance.tolist()
        return moments, 1 - unexplained / variance if variance else 0.0
