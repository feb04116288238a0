"""The workloads with memory and with masks, in sb3-contrib."""

from typing import Any

import gymnasium
import torch
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stopwatch import SEED, THREADS, WORKLOAD
from timed import Timed


class MaskFromInfo(gymnasium.Wrapper):
    """The mask that Taxi has computed already, so that it is not paid for twice."""

    def reset(self, **options: Any) -> Any:
        observation, self._info = self.env.reset(**options)
        return observation, self._info

    def step(self, action: Any) -> Any:
        *outcome, self._info = self.env.step(action)
        return *outcome, self._info

    def action_masks(self) -> Any:
        return self._info["action_mask"]


torch.set_num_threads(THREADS)
WORK: dict[str, Any] = {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "seed": SEED, "device": "cpu"}
if WORKLOAD == "ppo-memory":
    shared = {"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False, "net_arch": [64, 64]}
    model = RecurrentPPO("MlpLstmPolicy", make_vec_env("CartPole-v1", 16), policy_kwargs=shared, **WORK)
else:
    model = MaskablePPO("MlpPolicy", make_vec_env("Taxi-v4", 16, wrapper_class=MaskFromInfo), **WORK)
model.learn(10**9, Timed(0))
