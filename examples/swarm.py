"""A swarm of your own: 50 particles learn to gather, under one policy.

cd examples && rlexp env=pettingzoo env.id=swarm.Swarm env.num_envs=1 algorithm.gamma=0.9 stop.frames=5000
"""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from pettingzoo import ParallelEnv

STEPS = 25


class Swarm(ParallelEnv):
    """Each particle sees where the swarm's centre is, chooses its velocity, and pays for its distance."""

    metadata = {"name": "swarm"}  # noqa: RUF012

    def __init__(self, particles: int = 50) -> None:
        # The names differ only in their numbers, so all get the policy `particle`.
        self.possible_agents = [f"particle_{i}" for i in range(particles)]
        self._spaces = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (2,))
        self._rng = np.random.default_rng()

    def observation_space(self, agent: str) -> Box:
        return self._spaces[0]

    def action_space(self, agent: str) -> Box:
        return self._spaces[1]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        self.agents, self._steps = list(self.possible_agents), 0
        self._places = self._rng.uniform(-1, 1, (len(self.agents), 2))
        return self._by_agent(self._offsets()), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, np.ndarray]) -> tuple[dict[str, Any], ...]:
        self._places += 0.1 * np.array([actions[agent] for agent in self.agents])
        self._steps += 1
        agents, offsets, is_over = self.agents, self._offsets(), self._steps == STEPS
        self.agents = [] if is_over else agents
        rewards = self._by_agent(-np.linalg.norm(offsets, axis=1))
        endings = dict.fromkeys(agents, False), dict.fromkeys(agents, is_over)
        return self._by_agent(offsets), rewards, *endings, {agent: {} for agent in agents}

    def _offsets(self) -> np.ndarray:
        return (self._places.mean(0) - self._places).astype(np.float32)

    def _by_agent(self, rows: np.ndarray) -> dict[str, Any]:
        return dict(zip(self.possible_agents, rows, strict=True))
