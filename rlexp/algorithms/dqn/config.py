from dataclasses import dataclass
from typing import ClassVar

from rlexp.algorithms.config import OffPolicy, require_few_choices, with_default
from rlexp.config.fields import setting
from rlexp.core.spaces import Spaces

MOST_ACTIONS = 4096


@dataclass
class QLearning(OffPolicy):
    """What DQN and Ape-X share."""

    batch_size: int = with_default(OffPolicy, "batch_size", 64)
    updates_per_frame: float = with_default(OffPolicy, "updates_per_frame", 0.25)
    max_grad_norm: float | None = with_default(OffPolicy, "max_grad_norm", 10.0)
    rollout_length: int = with_default(OffPolicy, "rollout_length", 16)
    n_step: int = with_default(OffPolicy, "n_step", 3)
    double: bool = setting(True, "The online network chooses the next action, and the target network values it.")
    dueling: bool = setting(True, "Separate streams for the state's value and the actions' advantages.", fixed=True)
    target_interval: int = setting(250, "Updates between copies of the online network to the target.", least=1)

    def check(self, spaces: Spaces, batch_frames: int) -> None:
        require_few_choices(self, spaces, MOST_ACTIONS)
        super().check(spaces, batch_frames)


@dataclass
class DQN(QLearning):
    """Double, dueling, n-step deep Q-learning: discrete actions."""

    name: str = "dqn"
    epsilon_start: float = setting(1.0, "The first chance of a random action.", least=0, most=1)
    epsilon_end: float = setting(0.05, "The last chance of a random action.", least=0, most=1)
    epsilon_fraction: float = setting(0.1, "The share of `schedule_frames` between the two.", above=0, most=1)

    search_ranges: ClassVar[dict[str, str]] = {
        "target_interval": "tag(log,interval(50,2000))",
        "epsilon_fraction": "interval(0.05,0.5)",
    }
    policy_class = "rlexp.algorithms.dqn.dqn:DQNPolicy"
    learner_class = "rlexp.algorithms.dqn.dqn:DQNLearner"

    def is_scheduled(self) -> bool:
        return super().is_scheduled() or self.epsilon_start != self.epsilon_end
