from dataclasses import dataclass
from typing import ClassVar

from rlexp.algorithms.config import Offline, OffPolicyWithCritic, with_default
from rlexp.config.fields import setting


@dataclass
class IQL(Offline):
    """Implicit Q-learning: imitates the better actions of a dataset, discrete or continuous."""

    name: str = "iql"
    hidden: list[int] = with_default(OffPolicyWithCritic, "hidden", [256, 256])
    activation: str = with_default(OffPolicyWithCritic, "activation", "relu")
    tau: float = with_default(OffPolicyWithCritic, "tau", 0.005)
    expectile: float = setting(0.7, "Towards 1, a state's value is that of its best actions.", least=0.5, most=0.999)
    sharpness: float = setting(3.0, "An action counts exp(this x its advantage) times; 0 is cloning.", least=0)
    most_weight: float = setting(100.0, "The most that an action counts.", least=1)
    reward_scale: float = setting(1.0, "A factor on the dataset's rewards.", above=0, fixed=True)

    search_ranges: ClassVar[dict[str, str]] = {
        "expectile": "interval(0.5,0.95)",
        "sharpness": "tag(log,interval(0.3,10))",
    }
    learner_class = "rlexp.algorithms.iql.iql:IQLLearner"
