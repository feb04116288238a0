"""A trained policy behind the gateway's protocol, with no learner."""

import socket
from pathlib import Path

import numpy as np

from rlexp.algorithms.config import OnPolicy
from rlexp.algorithms.policy import Exploration
from rlexp.config.schema import ExternalConfig
from rlexp.external.episodes import Episodes, Rules
from rlexp.external.handlers import Handlers
from rlexp.external.server import GatewayServer
from rlexp.training.saved_policy import read_policy


def serve_policy(path: Path, topology: ExternalConfig, token: str, listener: socket.socket) -> GatewayServer:
    """Every action is deterministic, and nothing is recorded. `topology` gives the limits."""
    file = read_policy(path)
    algorithm = file.algorithm()
    limits = None, topology.episode_timeout_s, topology.max_open_episodes
    rules = Rules(algorithm.name, False, isinstance(algorithm, OnPolicy), *limits, [])
    episodes = Episodes(file.policy(), Exploration(np.random.default_rng()), rules)
    return GatewayServer(Handlers(episodes, algorithm, topology), token, listener)
