import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rlexp.algorithms.config import OffPolicy, like
from rlexp.config.fields import setting
from rlexp.core.errors import ConfigError

if TYPE_CHECKING:
    import torch

    from rlexp.algorithms.learner import Context, Learner
    from rlexp.algorithms.policy import Exploration, Policy
    from rlexp.core.spaces import Spaces

MOST_ACTIONS = 4096


@dataclass
class QLearning(OffPolicy):
    """What DQN and Ape-X share."""

    batch_size: int = like(OffPolicy, "batch_size", 64)
    updates_per_frame: float = like(OffPolicy, "updates_per_frame", 0.25)
    max_grad_norm: float | None = like(OffPolicy, "max_grad_norm", 10.0)
    rollout_length: int = like(OffPolicy, "rollout_length", 16)
    n_step: int = like(OffPolicy, "n_step", 3)
    double: bool = setting(True, "The online network chooses the next action, and the target network values it.")
    dueling: bool = setting(True, "Separate streams for the state's value and the actions' advantages.", fixed=True)
    target_interval: int = setting(250, "Updates between copies of the online network to the target.", least=1)

    def epsilon(self, exploration: "Exploration") -> float:
        """The chance of a random action."""
        raise NotImplementedError

    def check(self, spaces: "Spaces", batch_frames: int) -> None:
        if not spaces.discrete:
            raise ConfigError(
                f"algorithm={self.name} needs discrete actions, but the env's are {spaces.action}. "
                "Use algorithm=sac, td3 or ppo."
            )
        if math.prod(spaces.choices) > MOST_ACTIONS:
            raise ConfigError(
                f"algorithm={self.name} values every combination of {spaces.action}, and takes at most {MOST_ACTIONS}. "
                "Use algorithm=ppo, which chooses each part by itself."
            )
        super().check(spaces, batch_frames)


@dataclass
class DQN(QLearning):
    """Double, dueling, n-step deep Q-learning: discrete actions."""

    name: str = "dqn"
    epsilon_start: float = setting(1.0, "The first chance of a random action.", least=0, most=1)
    epsilon_end: float = setting(0.05, "The last chance of a random action.", least=0, most=1)
    epsilon_fraction: float = setting(0.1, "The share of `schedule_frames` between the two.", above=0, most=1)

    def epsilon(self, exploration: "Exploration") -> float:
        done = min(1.0, exploration.progress / self.epsilon_fraction)
        return self.epsilon_start + done * (self.epsilon_end - self.epsilon_start)

    def is_scheduled(self) -> bool:
        return super().is_scheduled() or self.epsilon_start != self.epsilon_end

    def make_policy(self, spaces: "Spaces", device: "torch.device") -> "Policy":
        from rlexp.algorithms.dqn.dqn import DQNPolicy

        return DQNPolicy(self, spaces, device)

    def make_learner(self, context: "Context") -> "Learner":
        from rlexp.algorithms.dqn.dqn import DQNLearner

        return DQNLearner(self, context)
