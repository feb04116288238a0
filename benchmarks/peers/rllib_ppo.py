"""The PPO workloads in RLlib, with the envs in the learner's process, which is its faster way on 2 cores."""

import ray
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from stopwatch import ENV, SEED, THREADS, Stopwatch

torch.set_num_threads(THREADS)
ray.init(include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=200 * 2**20)
networks = DefaultModelConfig(fcnet_hiddens=[64, 64], fcnet_activation="tanh", vf_share_layers=False, free_log_std=True)
config = PPOConfig().environment(ENV).debugging(seed=SEED).rl_module(model_config=networks)
config.env_runners(num_env_runners=0, num_envs_per_env_runner=16, rollout_fragment_length=128)
config.training(train_batch_size_per_learner=2048, minibatch_size=256, num_epochs=4, lr=3e-4, use_kl_loss=False)
algorithm, stopwatch = config.build_algo(), Stopwatch()
while not stopwatch.is_done(int(algorithm.train()["num_env_steps_sampled_lifetime"])):
    pass
ray.shutdown()
