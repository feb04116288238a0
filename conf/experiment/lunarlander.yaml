# @package _global_
defaults:
  - override /algorithm: ppo

algorithm:
  lr: 1e-3
  lr_schedule: linear
  gamma: 0.999
  gae_lambda: 0.98
  rollout_length: 256
  epochs: 4
  entropy_weight: 0.01
env:
  id: LunarLander-v3
  num_envs: 8
stop:
  frames: 1_000_000
eval:
  every_frames: 200_000
  episodes: 20
