from dataclasses import dataclass
from typing import ClassVar

from rlexp.algorithms.config import Student, with_default
from rlexp.config.fields import setting


@dataclass
class Distill(Student):
    """A student acts, and learns what a teacher would have done: discrete or continuous actions."""

    name: str = "distill"
    lr: float = with_default(Student, "lr", 1e-3)
    rollout_length: int = with_default(Student, "rollout_length", 32)
    max_grad_norm: float | None = with_default(Student, "max_grad_norm", 1.0)
    epochs: int = setting(4, "Passes over each batch.", least=1)
    minibatch_size: int = setting(256, "Frames in one optimiser step, over all learners.", least=1)

    search_ranges: ClassVar[dict[str, str]] = {"epochs": "choice(2,4,8)", "initial_log_std": "interval(-3,0)"}
    learner_class = "rlexp.algorithms.distill.distill:DistillLearner"
