# @package _global_
defaults:
  - override /algorithm: sac
  - override /env: pendulum

algorithm:
  lr: 2e-3
  gamma: 0.98
  hidden: [64, 64]
  batch_size: 128
  warmup_frames: 1000
  updates_per_frame: 0.5
  tau: 0.01
  normalize_observations: false
  n_step: 1
  exploration_noise: white
env:
  num_envs: 2
stop:
  frames: 20_000
eval:
  every_frames: 2000
  episodes: 50
