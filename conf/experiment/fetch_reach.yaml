# @package _global_
# It needs the robotics extra.
defaults:
  - override /algorithm: sac
  - override /env: gym
  - override /topology: inline

algorithm:
  hindsight: 4
  hidden: [64, 64]
  lr: 1e-3
  gamma: 0.95
  batch_size: 256
  warmup_frames: 1000
  normalize_observations: true
  initial_temperature: 0.1
  n_step: 1
  exploration_noise: white
env:
  id: gymnasium_robotics:FetchReach-v4
  num_envs: 1
topology:
  collectors: 1
stop:
  frames: 10_000
eval:
  every_frames: 2500
  episodes: 30
