# @package _global_
# A fixed workload of docs/performance.md, as RLtools defines it: one env, and one update of batch 100 for each frame.
defaults:
  - override /algorithm: sac
  - override /env: gym
  - override /topology: inline

algorithm:
  hidden: [64, 64]
  activation: relu
  batch_size: 100
  updates_per_frame: 1
  warmup_frames: 100
  lr: 1e-3
  normalize_observations: false
  n_step: 1
  initial_temperature: 1
  exploration_noise: white
env:
  id: Pendulum-v1
  num_envs: 1
topology:
  collectors: 1
stop:
  frames: 10_000
eval:
  every_frames: null
