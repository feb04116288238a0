# @package _global_
defaults:
  - override /algorithm: sac

algorithm:
  lr: 1e-3
  gamma: 0.98
  tau: 0.01
  initial_temperature: 0.2
  replay_capacity: 150_000
  normalize_observations: true
  n_step: 1
  exploration_noise: white
env:
  id: HalfCheetah-v5
  num_envs: 1
stop:
  frames: 150_000
eval:
  every_frames: 30_000
