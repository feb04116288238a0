"""Algorithms of a user's, with public names only, that declare columns and keep a state.

Each column is a known function of its step, so a loss can tell whether it has arrived in the right row. The envs are
`Walk`, whose observation is (steps so far, the episode's length).
"""

from dataclasses import dataclass

import numpy as np
import torch

import rlexp
from rlexp.extend import LOG_PROB, PPO, ActorPolicy, Column, DQNLearner, DQNPolicy, PPOLearner, QLearning
from tests.tiny_envs import Walk


class WalkWithColumn(Walk):
    declared_columns = (Column("left", dtype=np.int64),)

    def reset(self, **arguments):
        observation, info = super().reset(**arguments)
        return observation, {**info, "left": observation[1]}

    def step(self, action):
        observation, *outcome, info = super().step(action)
        return observation, *outcome, {**info, "left": observation[1] - observation[0]}


class ThirdStep(Walk):
    """Pays 1 for action 1 on the third of six steps, and -1 for it on any other."""

    def step(self, action):
        observation, *_, info = super().step(action)
        return observation, action * (1 if observation[0] == 3 else -1), False, observation[0] == 6, info


class Counting:
    """Counts the steps of each episode in its state, and records the count."""

    declared_columns = (
        LOG_PROB,
        Column("count", dtype=np.int64),
        Column("first_count", per_step=False),
        Column("doubled", (2,)),
    )

    def initial_state(self):
        return {"count": np.zeros((), np.int64)}

    def act_with_state(self, inputs, state, exploration):
        outputs, _ = super().act_with_state(inputs, state, exploration)
        if exploration is None:  # so that evaluation and serving show the state too
            outputs["action"] = (state["count"] == 2).astype(np.int64)
        return {**outputs, "count": state["count"], "first_count": state["count"]}, {"count": state["count"] + 1}

    def prepare(self, fragment):
        fragment.columns["doubled"] = 2 * fragment.columns["observation"]


class Checking:
    def loss(self, batch, *params):
        loss, diagnostics = super().loss(batch, *params)
        step, length = batch["observation"].T
        wrong = (batch["count"] != step) | (batch["doubled"] != 2 * batch["observation"]).any(1)
        if "left" in batch:
            following = batch["next_observation"][:, 0] if "next_observation" in batch else step + 1
            wrong |= (batch["left"] != length - step) | (batch["next_left"] != length - following)
        assert batch["count"].dtype == torch.int64
        means = {name: batch[name].float() for name in ("count", "first_count", "left") if name in batch}
        return loss, {**diagnostics, **means, "wrong": wrong.float()}


class CountingActor(Counting, ActorPolicy):
    pass


class CheckingPPO(Checking, PPOLearner):
    pass


@rlexp.register_algorithm
@dataclass
class OnPolicyColumns(PPO):
    name: str = "on_policy_columns"
    normalize_observations: bool = False
    rollout_length: int = 16
    minibatch_size: int = 32
    epochs: int = 1

    def make_policy(self, spaces, device):
        return CountingActor(self, spaces, device)

    def make_learner(self, context):
        return CheckingPPO(self, context)


class CountingQ(Counting, DQNPolicy):
    def epsilon(self, exploration):
        return 0.5


class CheckingDQN(Checking, DQNLearner):
    pass


@rlexp.register_algorithm
@dataclass
class ReplayColumns(QLearning):
    name: str = "replay_columns"
    warmup_frames: int = 0
    updates_per_frame: float = 0.05

    def make_policy(self, spaces, device):
        return CountingQ(self, spaces, device)

    def make_learner(self, context):
        return CheckingDQN(self, context)
