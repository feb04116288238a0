# @package _global_
# SAC for continuous actions that must be kept up for a while before any reward comes. Add env.id=YOUR_ENV.
defaults:
  - override /algorithm: sac

algorithm:
  exploration_noise: pink  # it pushes one way for many steps, where white noise cancels out
  warmup_frames: 10_000
  n_step: 5
  initial_temperature: 0.1
  normalize_observations: true
  lr: 1e-3
  lr_schedule: linear
  hidden: [64, 64]
  updates_per_frame: 0.25
env:
  id: MountainCarContinuous-v0
  num_envs: 2
stop:
  frames: 50_000
