# @package _global_
defaults:
  - override /algorithm: impala
  - override /env: cartpole
  - override /topology: async

algorithm:
  lr: 1e-3  # at twice this, one seed in four collapses after it has learned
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
