"""The workloads in Stable-Baselines3, or in SBX where that is installed: the two share an interface."""

from importlib.util import find_spec
from typing import Any

import torch
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack
from stopwatch import ENV, SEED, THREADS, WORKLOAD, report
from timed import Timed

if find_spec("sbx"):
    from sbx import PPO, SAC
else:
    from stable_baselines3 import PPO, SAC


def solve() -> None:
    """RL Baselines3 Zoo's settings for PPO on Pendulum, evaluated after each update."""
    zoo: dict[str, Any] = {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True, "sde_sample_freq": 4}
    model = PPO("MlpPolicy", make_vec_env(ENV, 4, SEED), seed=SEED, device="cpu", **zoo)
    envs, stop = make_vec_env(ENV, 50, SEED + 1000), StopTrainingOnRewardThreshold(-200)
    evaluation = EvalCallback(envs, callback_on_new_best=stop, n_eval_episodes=50, eval_freq=1024, verbose=0)
    # One step into each rollout rather than at its end, so that it sees the weights of the update just made.
    evaluation.n_calls = -1
    model.learn(200_000, evaluation)
    report(frames=model.num_timesteps, solved=bool(evaluation.best_mean_reward >= -200))


def pixels() -> None:
    game = {"frameskip": 1}  # the wrapper holds each action for 4 frames
    envs = VecFrameStack(make_atari_env("ale_py:ALE/Pong-v5", 8, SEED, env_kwargs=game), 4)
    PPO("CnnPolicy", envs, n_steps=128, batch_size=256, n_epochs=4, seed=SEED, device="cpu").learn(10**9, Timed(0))


torch.set_num_threads(THREADS)
if WORKLOAD == "solve-pendulum":
    solve()
elif WORKLOAD == "sac-pendulum":
    sac = SAC("MlpPolicy", ENV, batch_size=256, learning_starts=256, seed=SEED, device="cpu")
    sac.learn(10**9, Timed(256))
elif WORKLOAD == "ppo-pixels":
    pixels()
else:
    ppo = PPO("MlpPolicy", make_vec_env(ENV, 16), n_steps=128, batch_size=256, n_epochs=4, seed=SEED, device="cpu")
    ppo.learn(10**9, Timed(0))
