"""CrossQ (Bhatt et al., 2024): SAC with no target network, whose critics have batch norm. Here it is plain batch norm.

rlexp imports=[crossq] algorithm=crossq env=pendulum stop.frames=10000
"""

from dataclasses import dataclass

import torch
from torch import nn

import rlexp
from rlexp.extend import SAC, OffPolicyLearner, TwinCritics, detached, with_default


class NormedCritic(nn.Sequential):
    def __init__(self, inputs, outputs, width=256):
        layers = [nn.BatchNorm1d(inputs, momentum=0.01)]
        for before in (inputs, width):
            layers += [nn.Linear(before, width), nn.ReLU(), nn.BatchNorm1d(width, momentum=0.01)]
        super().__init__(*layers, nn.Linear(width, outputs))


@rlexp.register_algorithm
@dataclass
class CrossQ(SAC):
    name: str = "crossq"
    n_step: int = with_default(SAC, "n_step", 1)
    exploration_noise: str = with_default(SAC, "exploration_noise", "white")
    normalize_observations: bool = with_default(SAC, "normalize_observations", False)
    critic_network: str = with_default(SAC, "critic_network", "crossq.NormedCritic")

    def make_learner(self, context):
        return CrossQLearner(self, context)


class CrossQLearner(OffPolicyLearner):
    def __init__(self, config, context):
        super().__init__(config, context)
        self.actor = config.make_policy(self.spaces, self.device).actor
        self.critics = TwinCritics(config, self.spaces)
        first = self.actor.initial(self.generator) | self.critics.initial(self.generator)
        self.step = self.add_step(
            "online", self.loss, self.add_network("online", first | {"log_temperature": torch.zeros(())})
        )

    def loss(self, batch, params):
        constants = detached(params)  # as constants, the critics are in eval mode
        temperature = constants["log_temperature"].exp()
        observation, following = batch["observation"], batch["next_observation"]
        next_action, next_log_prob = self.actor.sample(
            constants, self.actor.trunk(constants, following), batch["next_noise"]
        )
        # Both steps go through the critics together, so that they are normalised alike.
        both = self.critics(params, torch.cat([observation, following]), torch.cat([batch["action"], next_action]))
        q, next_q = torch.stack(both).chunk(2, 1)
        target = batch["reward"] + batch["discount"] * (next_q.detach().amin(0) - temperature * next_log_prob)
        critic_loss = (q - target).square().mean(0)
        action, log_prob = self.actor.sample(params, self.actor.trunk(params, observation), batch["noise"])
        actor_loss = temperature * log_prob - torch.minimum(*self.critics(constants, observation, action))
        temperature_loss = -params["log_temperature"] * (log_prob.detach() - self.spaces.action_size)
        return critic_loss + actor_loss + temperature_loss, {"loss/critic": critic_loss, "loss/actor": actor_loss}

    def learn(self, lr, progress):
        noise, next_noise = self.noise(2, self.batch_size, self.spaces.action_size)
        self.step(self.sample() | {"noise": noise, "next_noise": next_noise}, lr)
