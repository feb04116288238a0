"""The algorithms by name. Importing this imports no torch."""

from rlexp.algorithms.a3c.config import A3C
from rlexp.algorithms.apex.config import ApeX
from rlexp.algorithms.appo.config import APPO
from rlexp.algorithms.dqn.config import DQN
from rlexp.algorithms.impala.config import IMPALA
from rlexp.algorithms.ppo.config import PPO
from rlexp.algorithms.sac.config import SAC
from rlexp.algorithms.td3.config import TD3
from rlexp.core.config import options

ALGORITHMS = options(PPO, APPO, IMPALA, A3C, SAC, TD3, DQN, ApeX)
