# @package _global_
defaults:
  - override /algorithm: a3c
  - override /env: cartpole
  - override /topology: async

algorithm:
  lr: 1e-3
  lr_schedule: linear
  gamma: 0.99
  gae_lambda: 1
  layer_norm: false
  rollout_length: 16
  entropy_weight: 0.02
env:
  num_envs: 16
stop:
  frames: 400_000
eval:
  every_frames: 50_000
  episodes: 50
