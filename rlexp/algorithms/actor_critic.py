"""What the on-policy algorithms share: a stochastic actor beside a state-value critic."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from rlexp.algorithms.config import Offline, OnPolicy
from rlexp.algorithms.learner import Context, Learner
from rlexp.algorithms.policy import Exploration, NetworkPolicy
from rlexp.core.columns import RESERVED
from rlexp.core.errors import ConfigError
from rlexp.core.fragment import Fragment, side_by_side
from rlexp.core.masks import MASK
from rlexp.core.spaces import Spaces
from rlexp.nn import distributions
from rlexp.nn.networks import MLP
from rlexp.nn.normalizers import Moments, ObservationNormalizer, RewardNormalizer
from rlexp.nn.parameters import Params
from rlexp.nn.rows.program import Program
from rlexp.nn.rows.recording import UntranslatableError
from rlexp.nn.rows.translation import translate
from rlexp.nn.step import Batch, Rows

if TYPE_CHECKING:
    from tensordict import TensorDict


class ActorCritic:
    """An actor and a critic on one trunk. Discrete actions are categorical, and others Gaussian with a learned spread.

    Under `critic_only` the critic has an encoder of its own, and shares only the memory.
    """

    def __init__(self, config: OnPolicy | Offline, spaces: Spaces) -> None:
        self.config: Any = config
        self.spaces = spaces
        self.trunk = config.make_trunk("encoder", spaces)
        self.encoder = self.trunk.encoder
        self._batch: Batch | None = None
        self._native_params: Params | None = None
        self._privileged = config.make_encoder("critic_encoder", spaces) if config.unseen_keys else None
        self.actor = config.make_mlp("actor", self.trunk.size, spaces.action_size)
        self.critic = config.make_mlp("critic", (self._privileged or self.encoder).size + self.trunk.recalled_size, 1)

    def initial_actor(self, generator: torch.Generator) -> dict[str, Tensor]:
        params = self.trunk.initial(generator) | self.actor.orthogonal(generator, output_gain=0.01)
        if not self.spaces.discrete:
            params["actor.log_std"] = torch.full([self.spaces.reals], self.config.initial_log_std)
        return params

    def initial(self, generator: torch.Generator) -> dict[str, Tensor]:
        params = self.initial_actor(generator) | self.critic.orthogonal(generator, output_gain=1.0)
        return params | (self._privileged.initial(generator) if self._privileged else {})

    def log_prob_and_entropy(
        self, params: Params, features: Tensor, action: Tensor, batch: Batch | None = None
    ) -> tuple[Tensor, Tensor]:
        spaces, output = self.spaces, self.actor(params, features)
        if not spaces.choices:
            return distributions.gaussian(output, params["actor.log_std"], action)
        mask = self._mask(batch or self._batch)
        if spaces.discrete:
            return distributions.categorical(distributions.masked(output, mask), action, spaces.choices)
        logits, mean = output.split([sum(spaces.choices), spaces.reals], 1)
        chosen, reals = action.split([len(spaces.choices), spaces.reals], 1)
        first = distributions.categorical(distributions.masked(logits, mask), chosen.long(), spaces.choices)
        second = distributions.gaussian(mean, params["actor.log_std"], reals)
        return first[0] + second[0], first[1] + second[1]

    def _mask(self, batch: Batch | None) -> Tensor | None:
        if self.spaces.masks and batch is None:
            raise ConfigError("With env.action_mask, `evaluate` needs the batch as its last argument. Pass it on.")
        return batch[MASK] if self.spaces.masks and batch else None

    def evaluate(
        self, params: Params, observation: Tensor, action: Tensor, batch: Batch | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For rows [B, D]: each action's log-probability, the policy's entropy, and the critic's value.

        Masks and a memory's columns are read from `batch`. Inside a loss that is by default the loss's own.
        """
        features = self.trunk(params, observation, batch or self._batch)
        return *self.log_prob_and_entropy(params, features, action, batch), self._value(params, features, observation)

    def reading(self, loss: Callable[[Batch, Params], Rows]) -> Callable[[Batch, Params], Rows]:
        """Wrap a loss so that `evaluate` finds its batch. A loss that knows nothing of masks or memory gets both."""

        def wrapped(batch: Batch, params: Params) -> Rows:
            self._batch = batch
            try:
                return loss(batch, params)
            finally:
                self._batch = None

        return wrapped

    def _value(self, params: Params, features: Tensor, observation: Tensor) -> Tensor:
        if self._privileged:
            features = torch.cat([self._privileged(params, observation), self.trunk.recalled(features)], 1)
        return self.critic(params, features)[:, 0]

    def value(self, params: Params, observation: Tensor, batch: Batch | None = None) -> Tensor:
        """The critic's value of each observation: [..., D] -> [...]."""
        rows = observation.flatten(0, -2)
        return self._value(params, self.trunk(params, rows, batch), rows).view(observation.shape[:-1])

    def use_row_machine(self, params: Params) -> None:
        """Let `normalize_and_value` run the critic there, if it is a plain network."""
        if not (self.trunk.memory or self.config.encoder or self.spaces.layout.images):
            self._native_params = params

    @functools.cached_property
    def _native_value(self) -> Program | None:
        """Translated at first use, when a subclass has finished changing the model."""
        params, example = self._native_params or {}, [torch.zeros(1, self.spaces.layout.size)]
        try:
            return translate(lambda rows: [self.value(params, rows)], example, [True])
        except UntranslatableError:
            return None

    def _values(self, params: Params, steps: "TensorDict") -> Tensor:
        if self.spaces.layout.images and not self.trunk.memory:  # in pieces, whose activations are not mapped afresh
            rows = steps["observation"].flatten(0, 1)
            return torch.cat([self.value(params, piece) for piece in rows.split(128)]).view(steps.batch_size)
        if not (params is self._native_params and type(self.critic) is MLP and self._native_value):
            return self.value(params, steps["observation"], self._columns(steps))
        rows, value = steps["observation"].flatten(0, 1), torch.empty(steps.batch_size)
        self._native_value.bind([rows], [value], len(rows)).run()
        return value

    def normalize_and_value(
        self, params: Params, steps: "TensorDict", observations: ObservationNormalizer, rewards: RewardNormalizer
    ) -> None:
        """Normalise the observations and rewards of `steps` in place, and add `value` and `next_value` [T, N]."""
        steps.update({key: observations(steps[key]) for key in ("observation", "next_observation")})
        steps["reward"] = rewards(steps["reward"])
        value = self._values(params, steps)
        fresh = steps["done"] | ~steps["valid"].roll(-1, 0)
        fresh[-1] = True
        keys = ("next_observation", "observation", "state") if self.trunk.memory else ("next_observation",)
        ends, next_value = {key: steps[key][fresh] for key in keys}, value.roll(-1, 0)
        next_value[fresh] = self._value(params, self.trunk.following(params, ends), ends["next_observation"])
        steps.update({"value": value, "next_value": next_value})

    def ratio(self, params: Params, steps: "TensorDict") -> Tensor:
        """Each action's probability under `params`, divided by its probability when it was taken. [T, N]."""
        batch = self._columns(steps)
        features = self.trunk(params, batch["observation"], batch)
        log_prob, _ = self.log_prob_and_entropy(params, features, batch["action"], batch)
        return (log_prob.view(steps.batch_size) - steps["log_prob"]).exp()

    def _columns(self, steps: "TensorDict") -> dict[str, Tensor]:
        wanted = ("observation", "action")
        return {key: x.flatten(0, 1) for key, x in steps.items() if key in wanted or key not in RESERVED}

    def rows(self, steps: "TensorDict", advantage: Tensor, target: Tensor) -> dict[str, Tensor]:
        """All of `steps` [T, N] as one batch [T * N] for a loss, with every declared column."""
        more = {"advantage": advantage, "target": target, "weight": steps["valid"].float()}
        return self._columns(steps) | {key: value.flatten(0, 1) for key, value in more.items()}

    def policy_gradient_loss(self, batch: Batch, params: Params) -> Rows:
        log_prob, entropy, value = self.evaluate(params, batch["observation"], batch["action"], batch)
        return self.total_loss(batch, -batch["advantage"] * log_prob, entropy, value)

    def total_loss(self, batch: Batch, policy_loss: Tensor, entropy: Tensor, value: Tensor) -> Rows:
        """Add the critic's error against `batch["target"]` and the entropy bonus to a policy loss."""
        value_loss = (value - batch["target"]).square()
        loss = policy_loss + self.config.value_weight * value_loss
        if self.config.entropy_weight:
            loss = loss - self.config.entropy_weight * entropy
        return loss, {"loss/policy": policy_loss, "loss/value": value_loss, "entropy": entropy}


class ActorPolicy(NetworkPolicy):
    def __init__(self, config: OnPolicy, spaces: Spaces, device: torch.device, with_critic: bool = False) -> None:
        self.model = ActorCritic(config, spaces)
        initial = self.model.initial if with_critic else self.model.initial_actor
        super().__init__(config, spaces, device, initial(torch.Generator()), self.model.trunk, self.model.actor)

    def choose(self, output: np.ndarray, mask: np.ndarray | None, exploration: Exploration | None) -> tuple[Any, Any]:
        spaces, rng = self.spaces, exploration.rng if exploration else None
        if not spaces.action_shape:
            return distributions.sample_categorical(distributions.masked(output, mask), rng)
        if not spaces.choices:
            return self._choose_reals(output, rng)
        logits = distributions.masked(output[:, : sum(spaces.choices)], mask)
        chosen, log_prob = distributions.sample_parts(logits, spaces.choices, rng)
        if spaces.discrete:
            return chosen, log_prob
        reals, more = self._choose_reals(output[:, -spaces.reals :], rng)
        return np.hstack([chosen, reals], dtype=np.float32), log_prob + more

    def _choose_reals(self, mean: np.ndarray, rng: np.random.Generator | None) -> tuple[np.ndarray, Any]:
        if rng is None:
            return mean, 0.0
        # The sample is recorded unclipped, as its log-probability requires; only the env sees it clipped.
        return distributions.sample_gaussian(mean, self.parameters.named["actor.log_std"].cpu().numpy(), rng)

    def greedy(self, params: Params, features: Tensor, mask: Tensor | None = None) -> Tensor:
        return self._best(self.model.actor(params, features), mask)

    @property
    def explores_in_torch(self) -> bool:
        """Whether `explore` does all that acting does. It does not if a subclass acts in a way of its own."""
        steps = ("act", "act_with_state", "forward", "choose")
        return not self.memory and all(getattr(type(self), name) is getattr(ActorPolicy, name) for name in steps)

    def draw_noise(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        """For `explore`: Gumbel noise for each choice, and then normal noise for each continuous number."""
        parts = rng.gumbel(size=(*shape, sum(self.spaces.choices))), rng.standard_normal((*shape, self.spaces.reals))
        return np.concatenate(parts, -1, dtype=np.float32)

    def explore(self, observation: Tensor, noise: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Sampled actions and their log-probabilities, as a function that the row machine can run."""
        params, choices = self.parameters.named, sum(self.spaces.choices)
        features = self.encoder(params, self.normalizer.of_floats(observation))
        if self.spaces.reals:
            noise = torch.cat([noise[:, :choices], noise[:, choices:] * params["actor.log_std"].exp()], 1)
        action = self._best(self.model.actor(params, features) + noise, mask)
        action = action.view(-1, *self.spaces.action_shape)
        return action, self.model.log_prob_and_entropy(
            params, features, action, None if mask is None else {MASK: mask}
        )[0]

    def _best(self, output: Tensor, mask: Tensor | None) -> Tensor:
        spaces = self.spaces
        if not spaces.choices:
            return output
        logits = distributions.masked(output[:, : sum(spaces.choices)], mask)
        chosen = torch.stack([part.argmax(1) for part in logits.split(spaces.choices, 1)], 1)
        return chosen if spaces.discrete else torch.cat([chosen.float(), output[:, -spaces.reals :]], 1)


class ActorCriticLearner(Learner):
    """Normalises a batch and computes its values; a subclass learns from it."""

    adam_epsilon = 1e-5

    def __init__(self, config: OnPolicy, context: Context) -> None:
        super().__init__(config, context)
        self.model = ActorCritic(config, self.spaces)
        self.parameters = self.add_network("online", self.model.initial(self.generator))
        self.step = self.add_step("online", self.model.reading(self.loss), self.parameters)
        self.rewards = self.normalizers["reward"] = RewardNormalizer(config.gamma, config.normalize_rewards)
        if context.native:
            self.model.use_row_machine(self.parameters.named)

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
        return {"lr": lr, **metrics}

    def advantage_statistics(self, advantage: Tensor, target: Tensor, value: Tensor) -> tuple[Moments, float]:
        """The moments of `advantage` [B] over all ranks, and how much of the targets' variance the critic explains."""
        moments = Moments(3)
        moments.update(torch.stack([advantage, target - value, target], 1).cpu(), self.ranks)
        _, unexplained, variance = moments.variance.tolist()
        return moments, 1 - unexplained / variance if variance else 0.0
