"""Scripted games, whose observations tell the time."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv, ParallelEnv


class Shifts(ParallelEnv):
    """`early_0` dies at step 2 and `late_0` joins there, if at all. `early_1` stays until step 5 truncates the rest.

    Each sees [time, its number] in one reused buffer, and is paid 10 * time + its number.
    """

    metadata = {"render_fps": 5}  # noqa: RUF012
    possible_agents = ["early_0", "early_1", "late_0"]  # noqa: RUF012

    def __init__(self, joins=True, silently=False, render_mode=None):
        self._joins, self._silently = joins, silently
        self._buffers = {agent: np.zeros(2, np.float32) for agent in self.possible_agents}

    def observation_space(self, agent):
        return Box(0, 9, (2,))

    def action_space(self, agent):
        return Discrete(3 if agent == "late_0" else 2)

    def _see(self, agents):
        for agent in agents:
            self._buffers[agent][:] = self._time, self.possible_agents.index(agent)
        return {agent: self._buffers[agent] for agent in agents}

    def reset(self, seed=None, options=None):
        self._time, self.agents = 0, ["early_0", "early_1"]
        return self._see(self.agents), {}

    def step(self, actions):
        assert list(actions) == self.agents or set(actions) == set(self.agents)
        self._time += 1
        agents = self.agents + ["late_0"] * (self._time == 2 and self._joins)
        terminated = {agent: (agent, self._time) == ("early_0", 2) for agent in agents}
        truncated = dict.fromkeys(agents, self._time == 5)
        self.agents = [agent for agent in agents if not (terminated[agent] or truncated[agent])]
        rewards = {agent: 10 * self._time + self.possible_agents.index(agent) for agent in actions}
        if self._silently:
            return self._see([agent for agent in agents if not terminated[agent]]), rewards, {}, truncated, {}
        return self._see(agents), rewards, terminated, truncated, {agent: {"time": self._time} for agent in agents}

    def render(self):
        return np.full((16, 16, 3), 40 * self._time, np.uint8)


class Turns(AECEnv):
    """Five moves in turn. Move t pays its maker t, and the other agent 100 * t."""

    possible_agents = ["side_0", "side_1"]  # noqa: RUF012

    def observation_space(self, agent):
        return Box(0, 9, (2,))

    def action_space(self, agent):
        return Discrete(2)

    def observe(self, agent):
        return np.array([self._time, self.possible_agents.index(agent)], np.float32)

    def reset(self, seed=None, options=None):
        self._time, self.agents, self.agent_selection = 0, list(self.possible_agents), "side_0"
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        self._time, self._cumulative_rewards[mover] = self._time + 1, 0
        self.rewards = {agent: self._time * (1 if agent == mover else 100) for agent in self.agents}
        self._accumulate_rewards()
        self.terminations = dict.fromkeys(self.agents, self._time == 5)
        self.agent_selection = self.possible_agents[self._time % 2]


class Alone(ParallelEnv):
    """A Gymnasium env as a game of one agent."""

    possible_agents = ["it"]  # noqa: RUF012

    def __init__(self, id):
        self._env = gymnasium.make(id)

    def observation_space(self, agent):
        return self._env.observation_space

    def action_space(self, agent):
        return self._env.action_space

    def reset(self, seed=None, options=None):
        self.agents = ["it"]
        return tuple({"it": each} for each in self._env.reset(seed=seed))

    def step(self, actions):
        reply = self._env.step(actions["it"])
        self.agents = [] if reply[2] or reply[3] else ["it"]
        return tuple({"it": each} for each in reply)


class Roles(ParallelEnv):
    """One step. The agents see the same, and each is paid for the action that is its own number."""

    possible_agents = ["hand_0", "hand_1"]  # noqa: RUF012

    def observation_space(self, agent):
        return Discrete(1)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        agents, self.agents = self.agents, []
        rewards = {agent: float(action == int(agent[-1])) for agent, action in actions.items()}
        return dict.fromkeys(agents, 0), rewards, dict.fromkeys(agents, True), {}, {}
