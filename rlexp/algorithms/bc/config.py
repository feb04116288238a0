from dataclasses import dataclass

from rlexp.algorithms.config import Offline, with_default


@dataclass
class BC(Offline):
    """Behaviour cloning: imitates every action of a dataset, discrete or continuous."""

    name: str = "bc"
    lr: float = with_default(Offline, "lr", 1e-3)

    learner_class = "rlexp.algorithms.bc.bc:BCLearner"
