# @package _global_
defaults:
  - override /algorithm: ppo
  - override /env: warp

algorithm:
  activation: relu
  lr: 1.5e-3
  lr_schedule: linear
  gamma: 0.95
  gae_lambda: 0.9
  rollout_length: 32
  epochs: 6
  entropy_weight: 0.01
env:
  num_envs: 32
stop:
  frames: 160_000
eval:
  episodes: 50
