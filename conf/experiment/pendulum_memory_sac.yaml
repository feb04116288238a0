# @package _global_
# Pendulum with its velocity hidden.
defaults:
  - override /algorithm: sac

algorithm:
  memory: gru
  memory_size: 32
  sequence_length: 4
  burn_in: 3
  normalize_observations: true
  lr: 4e-3
  lr_schedule: linear
  gamma: 0.97
  n_step: 3
  hidden: [64, 64]
  warmup_frames: 1000
  updates_per_frame: 0.25
  tau: 0.05
  initial_temperature: 1
  exploration_noise: white
env:
  id: Pendulum-v1
  wrappers: [{id: rlexp.envs.wrappers.Keep, kwargs: {indices: [0, 1]}}]
  num_envs: 2
stop:
  frames: 40_000
eval:
  every_frames: 20_000
  episodes: 200  # the start decides much of a return, so a mean of 50 is off by about 20
