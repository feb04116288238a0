from dataclasses import dataclass
from typing import ClassVar

from rlexp.algorithms.config import SCHEDULES, OnPolicy
from rlexp.config.fields import setting
from rlexp.core.errors import ConfigError
from rlexp.core.spaces import Spaces


@dataclass
class PPO(OnPolicy):
    """Proximal policy optimisation: discrete or continuous actions."""

    name: str = "ppo"
    lr_schedule: str = setting(
        "constant",
        "How `lr` moves to `lr_end` over `schedule_frames`; `adaptive` steers the KL towards `target_kl`.",
        choices=(*SCHEDULES, "adaptive"),
    )
    epochs: int = setting(10, "Passes over each batch.", least=1)
    minibatch_size: int = setting(256, "Frames in one optimiser step, over all learners.", least=1)
    clip: float = setting(0.2, "How far the probability ratio may leave 1 and still be rewarded.", above=0)
    clip_schedule: str = setting("constant", "How `clip` falls to zero over `schedule_frames`.", choices=SCHEDULES)
    target_kl: float | None = setting(
        None, "No epoch follows one whose mean KL is above this. For an adaptive rate, its aim: 0.01 if null.", above=0
    )
    normalize_advantages: bool = setting(True, "Standardise the advantages of each batch.")

    search_ranges: ClassVar[dict[str, str]] = {
        "epochs": "choice(4,10,20)",
        "minibatch_size": "choice(64,128,256)",
        "clip": "interval(0.1,0.4)",
    }
    batch_keys = ("clip",)
    learner_class = "rlexp.algorithms.ppo.ppo:PPOLearner"

    def check(self, spaces: Spaces, batch_frames: int) -> None:
        if self.minibatch_size > batch_frames:
            raise ConfigError(
                f"algorithm.minibatch_size={self.minibatch_size} is more than a batch of {batch_frames} frames "
                "(env.num_envs x algorithm.rollout_length from each collector). Lower it, or raise one of those."
            )
        if self.lr_schedule == "adaptive" and self.epochs == 1 and self.minibatch_size == batch_frames:
            raise ConfigError(
                "With one optimiser step for each batch, an adaptive rate never sees a KL. Raise algorithm.epochs, or "
                "say algorithm.lr_schedule=constant."
            )

    def is_scheduled(self) -> bool:
        return super().is_scheduled() or self.clip_schedule != "constant"
