# @package _global_
defaults:
  - override /algorithm: ppo
  - override /env: pendulum

algorithm:
  lr: 2e-3
  lr_schedule: linear
  gamma: 0.95
  gae_lambda: 0.9
  rollout_length: 32
  epochs: 6
env:
  num_envs: 32
stop:
  frames: 120_000
eval:
  episodes: 50
