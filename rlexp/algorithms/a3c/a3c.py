"""A3C: the two halves of the optimiser step run in different processes."""

from collections.abc import Sequence

import torch

from rlexp.algorithms.a3c.config import A3C
from rlexp.algorithms.actor_critic import DIAGNOSTICS, ActorCritic, ActorPolicy
from rlexp.algorithms.config import scheduled
from rlexp.algorithms.learner import Context, Learner
from rlexp.algorithms.policy import Weights
from rlexp.algorithms.returns import gae
from rlexp.core.fragment import Fragment, section
from rlexp.core.ranks import Ranks
from rlexp.core.spaces import Spaces
from rlexp.nn.compiler import eager
from rlexp.nn.normalizers import RewardNormalizer
from rlexp.nn.step import Step


class A3CPolicy(ActorPolicy):
    """It holds the critic too, and adds the gradient of each fragment to it."""

    def __init__(self, config: A3C, spaces: Spaces, device: torch.device) -> None:
        super().__init__(config, spaces, device, with_critic=True)
        self.config, self.rewards = config, RewardNormalizer(config.gamma, config.normalize_rewards)
        loss = self.model.policy_gradient_loss
        self.step = Step(loss, self.parameters, ranks=Ranks(), compiler=eager, max_grad_norm=None, epsilon=0)

    def load(self, weights: Weights) -> None:
        super().load(weights)
        self.rewards.load_state_dict(section(weights, "reward."))

    def prepare(self, fragment: Fragment) -> None:
        steps = fragment.transitions().to(self.device)
        self.model.normalize_and_value(self.parameters.named, steps, self.normalizer, self.rewards)
        advantage = gae(steps, self.config.gamma, self.config.gae_lambda)
        sums, _ = self.step.gradient(self.model.rows(steps, advantage, advantage + steps["value"]))
        fragment.extras["gradient"] = sums.cpu()


class A3CLearner(Learner):
    """Under `async` a batch is one fragment. Under `sync` and `inline` its gradients add up, which is A2C."""

    adam_epsilon = 1e-5

    config: A3C

    def __init__(self, config: A3C, context: Context) -> None:
        super().__init__(config, context)
        model = ActorCritic(config, self.spaces)
        parameters = self.add_network("online", model.initial(self.generator))
        self.step = self.add_step("online", model.policy_gradient_loss, parameters)
        self.step.names = list(DIAGNOSTICS)
        self.rewards = self.normalizers["reward"] = RewardNormalizer(config.gamma, config.normalize_rewards)

    def update(self, fragments: Sequence[Fragment], progress: float) -> dict[str, float]:
        lr = scheduled(self.config.lr, self.config.lr_schedule, progress)
        self.step.apply(torch.stack([each.extras["gradient"] for each in fragments]).sum(0).to(self.device), lr)
        self.updates += 1
        self.rewards.observe(fragments, self.ranks)
        self.normalizer.update(
            torch.cat([each.steps["observation"][each.steps["valid"]] for each in fragments]), self.ranks
        )
        return {**self.step.report(), "lr": lr}

    def weights(self) -> Weights:
        return {**super().weights(), **self.rewards.tensors("reward.")}
