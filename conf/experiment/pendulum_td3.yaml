# @package _global_
defaults:
  - override /algorithm: td3
  - override /env: pendulum

algorithm:
  lr: 2e-3
  gamma: 0.98
  hidden: [64, 64]
  batch_size: 128
  warmup_frames: 1000
  updates_per_frame: 0.5
  tau: 0.02
  n_step: 1
  normalize_observations: false
  exploration_noise: white
  exploration_std: 0.2
env:
  num_envs: 2
stop:
  frames: 20_000
eval:
  every_frames: 2000
  episodes: 50
