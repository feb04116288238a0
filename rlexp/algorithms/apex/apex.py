"""Ape-X: collectors give each transition its first priority, and the learner renews those that it draws."""

from rlexp.algorithms.apex.config import ApeX
from rlexp.algorithms.dqn.dqn import DQNLearner, DQNPolicy
from rlexp.algorithms.learner import Context
from rlexp.algorithms.prioritized import PrioritizedReplay
from rlexp.algorithms.returns import n_step_transitions
from rlexp.core.fragment import Fragment


class ApeXPolicy(DQNPolicy):
    def prepare(self, fragment: Fragment) -> None:
        """A collector has no target network, so its own copy plays both parts."""
        rows = n_step_transitions(fragment.transitions(), self.config.gamma, self.config.n_step)
        batch = {key: value.to(self.device) for key, value in rows.items()}
        batch |= {key: self.normalizer(batch[key]) for key in ("observation", "next_observation")}
        q, target = self.network.estimate_and_target(batch, self.parameters.named, self.parameters.named)
        fragment.extras["error"] = (q - target).abs().cpu()


class ApeXLearner(DQNLearner):
    config: ApeX
    replay: PrioritizedReplay

    def __init__(self, config: ApeX, context: Context) -> None:
        super().__init__(config, context)
        self.replay = PrioritizedReplay(self.replay.capacity, self.spaces, config.priority_exponent)

    def step_on_a_sample(self, lr: float) -> None:
        index = self.replay.draw(self.batch_size, self.rng)
        weight = self.replay.importance(index, self.config.importance_exponent)
        diagnostics = self.step(self.sample(index) | {"weight": self.tensor(weight)}, lr)
        self.replay.set_errors(index, diagnostics["td_error"].cpu().numpy())
