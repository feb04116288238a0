"""The algorithms by name. Importing this imports no torch."""

from rlexp.algorithms.ppo.config import PPO
from rlexp.algorithms.sac.config import SAC
from rlexp.core.config import options

ALGORITHMS = options(PPO, SAC)
