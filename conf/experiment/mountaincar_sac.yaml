# @package _global_
# White noise cancels out before the car has climbed the hill, and SAC then learns to stand still.
defaults:
  - override /algorithm: sac

algorithm:
  exploration_noise: pink
  lr: 1e-3
  lr_schedule: linear
  hidden: [64, 64]
  batch_size: 128
  n_step: 5
  initial_temperature: 0.1
  normalize_observations: true
  warmup_frames: 10_000
  updates_per_frame: 0.25
  tau: 0.01
env:
  id: MountainCarContinuous-v0
  num_envs: 2
stop:
  frames: 49_984
eval:
  every_frames: 5000
