"""PettingZoo envs as people write them."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

SEEN = np.zeros(1, np.float32)


class Pair(ParallelEnv):
    """One step, in which each agent is paid its action."""

    metadata, possible_agents = {}, ("a_0", "a_1")

    def observation_space(self, agent):
        return Box(0, 9, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def reset(self, seed=None, options=None):
        self.agents, self.t = list(self.possible_agents), 0
        return self.each(SEEN), self.each({})

    def pay(self, actions):
        return {agent: float(action) for agent, action in actions.items()}

    def step(self, actions):
        self.agents = []
        return self.each(SEEN), self.pay(actions), self.each(True), self.each(False), self.each({})


class Road(Pair):
    possible_agents = ("lane<", "lane>")

    def pay(self, actions):
        return {"lane<": 1.0 - actions["lane<"], "lane>": float(actions["lane>"])}


class Duel(Pair):
    """The higher action takes 1 from the other."""

    def pay(self, actions):
        lead = float(actions["a_0"] - actions["a_1"])
        return {"a_0": lead, "a_1": -lead}


class Bonus(BaseParallelWrapper):
    def step(self, actions):
        seen, rewards, *rest = super().step(actions)
        return seen, {agent: reward + 10 for agent, reward in rewards.items()}, *rest


class Roles(Pair):
    """The env's own `agent_id` is a role that is dealt anew in each episode. Naming it pays 1."""

    def observation_space(self, agent):
        return Dict(agent_id=Discrete(2))

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.roles = dict(zip(self.possible_agents, self.rng.permutation(2).tolist(), strict=True))
        return {agent: {"agent_id": role} for agent, role in self.roles.items()}, super().reset()[1]

    def step(self, actions):
        rewards = {agent: float(actions[agent] == role) for agent, role in self.roles.items()}
        return {agent: {"agent_id": 0} for agent in rewards}, rewards, *super().step(actions)[2:]


class Shelves(Pair):
    """Each agent takes each of 6 items once. All are legal at first, so only the steps' infos have masks."""

    def action_space(self, agent):
        return Discrete(6)

    def reset(self, seed=None, options=None):
        self.left = {agent: np.ones(6, np.int8) for agent in self.possible_agents}
        return super().reset()

    def step(self, actions):
        self.t += 1
        rewards = {agent: 1.0 if self.left[agent][item] else -1.0 for agent, item in actions.items()}
        for agent, item in actions.items():
            self.left[agent][item] = 0
        self.agents = [] if self.t == 6 else self.agents
        infos = {agent: {"action_mask": left.copy()} for agent, left in self.left.items()}
        return self.each(SEEN), rewards, self.each(self.t == 6), self.each(False), infos


class Decoy(Pair):
    """The decoy leaves at once: by the safe door, which pays it 1, or the risky one, which pays both 10 at step 3."""

    possible_agents = ("decoy", "runner")

    def step(self, actions):
        self.t += 1
        if self.t == 1:
            self.is_risky = actions["decoy"] == 1
        rewards = self.each(10.0 * (self.t == 3 and self.is_risky))
        rewards["decoy"] += self.t == 1 and not self.is_risky
        ended = {"decoy": True, "runner": self.t == 3}
        self.agents = [agent for agent in ended if not ended[agent]]
        return self.each(SEEN), rewards, ended, self.each(False), self.each({})


class Turns(AECEnv):
    """Both move, each is paid its action, and they leave or are truncated."""

    metadata, possible_agents = {}, ("a_0", "a_1")
    observation_space, action_space, each = Pair.observation_space, Pair.action_space, Pair.each

    def __init__(self, leaves):
        self.leaves = leaves

    def observe(self, agent):
        return SEEN + 7

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = list(self.possible_agents), "a_0", {}
        self.rewards, self._cumulative_rewards = self.each(0.0), self.each(0.0)
        self.terminations, self.truncations, self.infos = self.each(False), self.each(False), self.each({})

    def step(self, action):
        agent = self.agent_selection
        if self.truncations[agent]:
            return self._was_dead_step(action)
        self.moves[agent], self.agent_selection = float(action), "a_1" if agent == "a_0" else "a_0"
        if agent == "a_1":
            self.rewards = dict(self.moves)
            self._accumulate_rewards()
            self.agents, self.truncations = ([], self.each(False)) if self.leaves else (self.agents, self.each(True))
