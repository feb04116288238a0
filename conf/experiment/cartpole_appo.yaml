# @package _global_
defaults:
  - override /algorithm: appo
  - override /env: cartpole
  - override /topology: async

algorithm:
  lr: 1e-3
  lr_schedule: linear
  gamma: 0.99
  epochs: 3
  rollout_length: 32
  layer_norm: false
env:
  num_envs: 16
stop:
  frames: 250_000
eval:
  every_frames: 25_000
  episodes: 50
